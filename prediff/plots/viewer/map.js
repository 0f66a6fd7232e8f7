// Draws one field over the geography. All maps share `view`: its centre, and a zoom of 1 for all.

const [mapWidth, mapHeight] = about.map.size;
const view = { x: mapWidth / 2, y: mapHeight / 2, zoom: 1 };
const ink = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const inks = Object.fromEntries(
  ["ink", "faint", "place", "land", "water", "veil", "plume"].map((n) => [n, ink(n)]),
);

function pointsOf(steps) {
  const points = [];
  for (let i = 0, x = 0, y = 0; i < steps.length; i += 2)
    points.push([(x += steps[i]), (y += steps[i + 1])]);
  return points;
}

function pathOf(lines) {
  const path = new Path2D();
  for (const line of lines)
    pointsOf(line).forEach(([x, y], i) => (i ? path.lineTo(x, y) : path.moveTo(x, y)));
  return path;
}

const areas = about.map.areas.map(([isLand, rings]) => [
  isLand ? inks.land : inks.water,
  pathOf(rings),
]);
const graticule = areas.length ? [] : about.map.graticule;
const outlines = pathOf(about.map.outlines);
const strokes = [
  [inks.faint, 0.4, pathOf(graticule.map(([, line]) => line))],
  ...about.map.lines.map(([colour, width, lines]) => [colour, 1.3 * width, pathOf(lines)]),
  ["#ffffffb0", 3.5, outlines],
  [inks.place, 1.7, outlines],
];

// The canvas, cleared, with one pixel for each of the screen's, to draw on in CSS pixels.
function cleared(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.lineJoin = "round";
  return pen;
}

function hatchOver(pen, left, top, width, height) {
  pen.save();
  pen.beginPath();
  pen.rect(left, top, width, height);
  pen.clip();
  pen.beginPath();
  for (let x = left - height; x < left + width; x += 8) {
    pen.moveTo(x, top + height);
    pen.lineTo(x + height, top);
  }
  Object.assign(pen, { strokeStyle: inks.faint, lineWidth: 0.7 });
  pen.stroke();
  pen.restore();
}

// An image with a pixel for each cell. `colourOf(cell)` gives its RGBA bytes as one number.
function painted([rows, columns], colourOf) {
  const canvas = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  const image = new ImageData(columns, rows),
    pixels = new DataView(image.data.buffer);
  for (let cell = 0; cell < rows * columns; cell++) pixels.setUint32(4 * cell, colourOf(cell));
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function paintedField({ shape, scale, low }) {
  const rgba = (hex) => parseInt(hex.slice(1).padEnd(8, "f"), 16);
  const palette = [0, ...scale.colours.map(rgba)],
    veil = rgba(inks.veil);
  return painted(shape, (cell) => {
    const value = low(cell);
    let colour = 0;
    while (colour < scale.colours.length && value >= scale.levels[colour]) colour++;
    return Number.isNaN(value) ? veil : palette[colour];
  });
}

class MapPanel {
  constructor(figure) {
    this.figure = figure;
    this.name = figure.dataset.panel;
    this.canvas = figure.querySelector("canvas");
    this.scratch = document.createElement("canvas");
  }

  // `unknown(cell)` says where to hatch, and is null for radar.
  show(field, unknown, stamp) {
    Object.assign(this, { field, unknown, stamp, image: null });
    this.figure.querySelector(".stamp").textContent = stamp;
    const swatches = field.scale.colours.map((colour, index) => {
      const swatch = Object.assign(document.createElement("span"), {
        textContent: field.scale.labels[index],
      });
      swatch.style.borderColor = colour;
      return swatch;
    });
    const units = Object.assign(document.createElement("b"), {
      textContent: field.scale.units.replace("%", ""),
    });
    this.figure.querySelector(".key").replaceChildren(...swatches, units);
  }

  // CSS pixels to a unit of the map.
  get scale() {
    return (
      view.zoom * Math.min(this.canvas.clientWidth / mapWidth, this.canvas.clientHeight / mapHeight)
    );
  }

  toScreen([x, y]) {
    const { clientWidth, clientHeight } = this.canvas,
      scale = this.scale;
    return [(x - view.x) * scale + clientWidth / 2, (y - view.y) * scale + clientHeight / 2];
  }

  toMap([x, y]) {
    const { clientWidth, clientHeight } = this.canvas,
      scale = this.scale;
    return [(x - clientWidth / 2) / scale + view.x, (y - clientHeight / 2) / scale + view.y];
  }

  isInView(point) {
    const [x, y] = this.toScreen(point);
    return x >= 0 && y >= 0 && x <= this.canvas.clientWidth && y <= this.canvas.clientHeight;
  }

  draw(marks) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (!width || !height) return;
    if (!this.image) {
      this.image = paintedField(this.field);
      this.mask = this.unknown && painted(packed.shape, (cell) => 255 * this.unknown(cell));
    }
    const pen = cleared(this.canvas),
      scale = this.scale,
      corner = this.toScreen([0, 0]);
    const box = [...corner, mapWidth * scale, mapHeight * scale];
    const onMap = (draw) => {
      pen.save();
      pen.translate(...corner);
      pen.scale(scale, scale);
      draw();
      pen.restore();
    };
    pen.save();
    pen.rect(...box);
    pen.clip();
    pen.fillStyle = areas.length ? inks.water : inks.land;
    pen.fillRect(...box);
    onMap(() =>
      areas.forEach(([colour, path]) => Object.assign(pen, { fillStyle: colour }).fill(path)),
    );
    pen.imageSmoothingEnabled = false;
    pen.drawImage(this.image, ...box);
    if (this.mask) {
      const hatching = cleared(this.scratch, width, height);
      hatchOver(hatching, 0, 0, width, height);
      Object.assign(hatching, {
        globalCompositeOperation: "destination-in",
        imageSmoothingEnabled: false,
      });
      hatching.drawImage(this.mask, ...box);
      pen.drawImage(this.scratch, 0, 0, width, height);
    }
    onMap(() => {
      for (const [strokeStyle, pixels, path] of strokes) {
        Object.assign(pen, { strokeStyle, lineWidth: pixels / scale }).stroke(path);
      }
    });
    pen.restore();
    this.drawNames(pen);
    this.drawScaleBar(pen);
    for (const [point, radius] of marks) {
      pen.beginPath();
      pen.arc(...this.toScreen(point), radius, 0, 2 * Math.PI);
      Object.assign(pen, { strokeStyle: "white", lineWidth: 4 }).stroke();
      Object.assign(pen, { strokeStyle: inks.ink, lineWidth: 2 }).stroke();
    }
  }

  // The user's places and then the largest towns, wherever a name has room.
  drawNames(pen) {
    const { clientWidth, clientHeight } = this.canvas;
    // Centre, half width and half height of the stamp, the zoom buttons, the scale bar and each name.
    const taken = [
      [0, 0, 200, 36],
      [clientWidth, 0, 42, 125],
      [0, clientHeight, 120, 32],
    ];
    const [left, top] = this.toMap([0, 0]),
      [right, bottom] = this.toMap([clientWidth, clientHeight]);
    const inView = ([x, y]) => x >= left && x <= right && y >= top && y <= bottom;
    const write = (text, point, colour, dot, room) => {
      if (!inView(point)) return;
      const [x, y] = this.toScreen(point),
        half = 3.3 * text.length;
      if (dot && colour === inks.place) drawDot(pen, x, y, colour, 3.5);
      if (taken.some(([u, v, w, h]) => Math.abs(x - u) < half + w && Math.abs(y - v) < h)) return;
      taken.push([x, y, half + room, 15 + room]);
      if (dot) drawDot(pen, x, y, colour, 2.5);
      writeWithHalo(pen, text, Math.min(Math.max(x, half), clientWidth - half), y - 6, colour);
    };
    for (const [text, x, y, dot] of about.map.places) write(text, [x, y], inks.place, dot, 0);
    const area =
      Math.min(clientWidth, mapWidth * this.scale) * Math.min(clientHeight, mapHeight * this.scale);
    const towns = about.map.towns.filter(([, x, y]) => inView([x, y])).slice(0, area / 60 ** 2);
    for (const [text, x, y] of towns) write(text, [x, y], inks.ink, true, 10);
    for (const [text, line] of graticule) {
      const points = pointsOf(line)
        .filter(inView)
        .sort(/[NS]/.test(text) ? (a, b) => a[0] - b[0] : (a, b) => b[1] - a[1]);
      if (points.length > 1) write(text, points[1], inks.faint, false, 2);
    }
  }

  drawScaleBar(pen) {
    const most = (110 / this.scale) * about.map.km,
      power = 10 ** Math.floor(Math.log10(most));
    const km = power * [5, 2, 1].find((step) => step * power <= most);
    const length = (km / about.map.km) * this.scale,
      y = this.canvas.clientHeight - 10;
    writeWithHalo(pen, `${+km.toPrecision(1)} km`, 10 + length / 2, y - 4, inks.ink);
    pen.fillRect(10, y, length, 2);
  }
}

function drawDot(pen, x, y, fillStyle, radius) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(pen, { fillStyle, strokeStyle: "white", lineWidth: 1.5 }).stroke();
  pen.fill();
}

function writeWithHalo(pen, text, x, y, fillStyle) {
  Object.assign(pen, { fillStyle, strokeStyle: "#ffffffd0", lineWidth: 3, textAlign: "center" });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}
