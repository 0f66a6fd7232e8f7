// Ties the controls to the maps. The address keeps their state, so Back and reload return to it.

const $ = (selector) => document.querySelector(selector);
const panels = [...document.querySelectorAll("figure")].map((figure) => new MapPanel(figure));
const pickers = [...document.querySelectorAll("select")],
  tabs = [...document.querySelectorAll("#tabs button")];
const slider = $("#lead"),
  plumeBox = $("#plume");
const MAX_ZOOM = Math.max(4, Math.max(...packed.shape) / 12),
  FRAME_MILLISECONDS = 350;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const isOnMap = ([x, y]) => x >= 0 && y >= 0 && x <= mapWidth && y <= mapHeight;
let pointed = null,
  pinned = null,
  chosenTab = 0,
  player = null,
  saver = null,
  isDrawDue = false;

function showFields() {
  const frame = slider.valueAsNumber,
    lead = frame - about.past,
    { clock, label } = about.frames[frame];
  $("output").value = slider.ariaValueText = label;
  for (const panel of panels) {
    if (lead < 0 || panel.name === "Observed") {
      panel.show(radarField(frame), null, `Radar at ${clock}`);
      continue;
    }
    const picker = panel.name === "Chance" ? $("#level") : $("#member"),
      choice = picker.selectedOptions[0].text;
    const [quantity, level] = (panel.name === "Chance" ? picker : $("#quantity")).value.split(" ");
    const when = quantity === "rate" ? `at ${clock}` : `from ${about.since} to ${clock}`;
    const unknown = (cell) => unknownAt(quantity, lead, cell);
    if (level)
      panel.show(
        chanceField(quantity, +level, lead),
        unknown,
        `Chance of ≥ ${level} ${about[quantity].units} ${when}`,
      );
    else if (picker.value === "mean")
      panel.show(meanField(quantity, lead), unknown, `Mean ${when}`);
    else panel.show(memberField(quantity, +picker.value, lead), unknown, `${choice} ${when}`);
  }
  redraw();
}

function readOut() {
  const point = pointed ?? pinned;
  if (!point) return "Point at the map for its values. Click or tap for the plume there.";
  const values = new Set(
    panels.map(({ field, stamp }) => {
      const what = stamp.replace(/ (at|from) \d.*/, "");
      return `${what}: ${valueText(field.at(cellAt(field.shape, point)), field.scale)}`;
    }),
  );
  const isUnknown = panels.some(({ unknown }) => unknown?.(cellAt(packed.shape, point)));
  return [
    placeName(point),
    ...(isUnknown ? ["Unknown: from outside coverage"] : []),
    ...values,
  ].join(" · ");
}

// Text changes at once, and the canvases at the screen's next frame.
function redraw() {
  $("#readout").textContent = readOut();
  plumeBox.hidden = !pinned;
  if (pinned) $("#plume h2").textContent = placeName(pinned);
  panels.forEach(({ figure }, index) => figure.classList.toggle("chosen", index === chosenTab));
  tabs.forEach((tab, index) => (tab.ariaPressed = index === chosenTab));
  if (isDrawDue) return;
  isDrawDue = true;
  requestAnimationFrame(() => {
    isDrawDue = false;
    for (const panel of panels)
      panel.draw(
        [
          [pointed, 4],
          [pinned, 8],
        ].filter(([point]) => point),
      );
    if (pinned)
      for (const canvas of plumeBox.querySelectorAll("canvas"))
        drawPlume(canvas, pinned, slider.valueAsNumber);
  });
}

function save() {
  const state = new URLSearchParams(pickers.map(({ id, value }) => [id, value]));
  state.set("minutes", about.frames[slider.value].minutes);
  state.set("tab", chosenTab);
  state.set("view", [view.x, view.y, view.zoom].map((value) => +value.toFixed(2)).join("_"));
  if (pinned) state.set("plume", pinned.map(Math.round).join("_"));
  history.replaceState(null, "", `#${state}`);
}

function restore() {
  const state = new URLSearchParams(location.hash.slice(1));
  const numbers = (name, count) => {
    const values = state.get(name)?.split("_").map(Number);
    return values?.length === count && values.every(Number.isFinite) ? values : null;
  };
  for (const picker of pickers) {
    if ([...picker.options].some(({ value }) => value === state.get(picker.id)))
      picker.value = state.get(picker.id);
  }
  const frame = about.frames.findIndex(({ minutes }) => minutes === numbers("minutes", 1)?.[0]);
  if (frame >= 0) slider.value = frame;
  chosenTab = state.get("tab") in panels ? +state.get("tab") || 0 : 0;
  pinned = numbers("plume", 2);
  if (pinned && !isOnMap(pinned)) pinned = null;
  setView(...(numbers("view", 3) ?? [mapWidth / 2, mapHeight / 2, 1]));
  showFields();
}

function setView(x, y, zoom) {
  view.zoom = clamp(zoom, 1, MAX_ZOOM);
  const within = (value, size) => clamp(value, size / 2 / view.zoom, size - size / 2 / view.zoom);
  Object.assign(view, { x: within(x, mapWidth), y: within(y, mapHeight) });
}

// After a gesture, which comes as many events. Browsers limit how often the address may change.
function moved() {
  redraw();
  clearTimeout(saver);
  saver = setTimeout(save, 300);
}

// The point stays where it is on the screen.
function zoomBy(factor, [x, y] = [view.x, view.y]) {
  const ratio = view.zoom / clamp(view.zoom * factor, 1, MAX_ZOOM);
  setView(x + (view.x - x) * ratio, y + (view.y - y) * ratio, view.zoom / ratio);
  moved();
}

function pin(point) {
  pinned = point;
  redraw();
  save();
}

function setPlaying(isPlaying) {
  clearInterval(player);
  player = !isPlaying
    ? null
    : setInterval(() => {
        slider.value = (slider.valueAsNumber + 1) % about.frames.length;
        showFields();
      }, FRAME_MILLISECONDS);
  $("#play").textContent = isPlaying ? "Pause" : "Play";
}

function listenToPointers(panel) {
  const canvas = panel.canvas,
    down = new Map();
  const position = (event) => [event.offsetX, event.offsetY];
  const pointAt = (event) => [panel.toMap(position(event))].find(isOnMap) ?? null;
  const spread = () => {
    const [a, b] = down.values();
    return b ? Math.hypot(a[0] - b[0], a[1] - b[1]) || 1 : 1;
  };
  let travelled = 0;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    down.set(event.pointerId, position(event));
    travelled = down.size > 1 ? Infinity : 0;
  });
  canvas.addEventListener("pointermove", (event) => {
    const before = down.get(event.pointerId),
      [x, y] = position(event),
      apart = spread();
    if (!before) {
      pointed = pointAt(event);
      return redraw();
    }
    down.set(event.pointerId, [x, y]);
    travelled += Math.hypot(x - before[0], y - before[1]);
    const pixels = panel.scale * down.size;
    setView(view.x - (x - before[0]) / pixels, view.y - (y - before[1]) / pixels, view.zoom);
    const middle = [0, 1].map(
      (axis) => [...down.values()].reduce((sum, at) => sum + at[axis], 0) / down.size,
    );
    zoomBy(spread() / apart, panel.toMap(middle));
  });
  canvas.addEventListener("pointerup", (event) => {
    if (down.delete(event.pointerId) && travelled < 8) pin((pointed = pointAt(event)));
  });
  canvas.addEventListener("pointercancel", (event) => down.delete(event.pointerId));
  canvas.addEventListener("pointerleave", () => {
    pointed = null;
    redraw();
  });
  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      zoomBy(2 ** (-event.deltaY / (event.deltaMode ? 8 : 300)), panel.toMap(position(event)));
    },
    { passive: false },
  );
}

function listenToKeys(panel) {
  const arrows = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  const zooms = { "+": 2, "=": 2, "-": 0.5, 0: 0 };
  panel.canvas.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const from = pointed ?? pinned ?? [view.x, view.y];
    if (event.key in arrows) {
      const [dx, dy] = arrows[event.key].map(
        (sign) => (sign * (event.shiftKey ? 50 : 8)) / panel.scale,
      );
      pointed = [clamp(from[0] + dx, 0, mapWidth), clamp(from[1] + dy, 0, mapHeight)];
      if (!panel.isInView(pointed)) setView(...pointed, view.zoom);
      moved();
    } else if (event.key in zooms) zoomBy(zooms[event.key], from);
    else if (event.key === "Enter") pin(from);
    else return;
    event.preventDefault();
  });
}

for (const panel of panels) {
  listenToPointers(panel);
  listenToKeys(panel);
}
for (const button of document.querySelectorAll("[data-zoom]")) {
  button.addEventListener("click", () => zoomBy(+button.dataset.zoom, pinned ?? undefined));
}
tabs.forEach((tab, index) =>
  tab.addEventListener("click", () => {
    chosenTab = index;
    redraw();
    save();
  }),
);
$("#play").addEventListener("click", () => {
  setPlaying(!player);
  save();
});
$("#plume button").addEventListener("click", () => pin(null));
for (const name of ["pointerdown", "input"]) slider.addEventListener(name, () => setPlaying(false));
document.addEventListener("input", showFields);
document.addEventListener("change", save);
document.addEventListener("keydown", (event) => event.key === "Escape" && pin(null));
addEventListener("hashchange", restore);
addEventListener("pageshow", showFields);

$("#cell").textContent =
  `A cell of the forecast is ${((about.map.km * mapWidth) / packed.shape[1]).toFixed(1)} km wide here.`;
restore();
new ResizeObserver(redraw).observe($("main"));
