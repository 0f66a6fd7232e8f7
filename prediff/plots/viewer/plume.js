// Draws every member's rate or total at one point over time.

function quantileOf(values, share) {
  const sorted = [...values].sort((a, b) => a - b),
    place = share * (sorted.length - 1);
  const below = sorted[Math.floor(place)];
  return below + (sorted[Math.ceil(place)] - below) * (place % 1);
}

function drawPlume(canvas, point, frame) {
  const quantity = canvas.dataset.quantity,
    scale = about[quantity],
    isRate = quantity === "rate";
  const cell = cellAt(packed.shape, point),
    series = plumeAt(cell)[quantity],
    leads = about.frames.slice(about.past);
  const overTime = (values) => values.map((value, lead) => [leads[lead].minutes, value]);
  const band = (share) =>
    overTime(
      leads.map((_, lead) =>
        quantileOf(
          series.map((each) => each[lead]),
          share,
        ),
      ),
    );
  let seen = about.frames.map(({ minutes }, index) => {
    const field = radarField(index);
    return [minutes, field.at(cellAt(field.shape, point))];
  });
  let fallen = 0;
  if (!isRate)
    seen = seen
      .slice(about.past)
      .map(([minutes, rate]) => [minutes, (fallen += (rate * about.step) / 60)]);

  const highest = Math.max(
    scale.leastTop,
    ...[...series.flat(), ...seen.map(([, value]) => value)].filter(Number.isFinite),
  );
  const power = 10 ** Math.floor(Math.log10(highest));
  const top = power * [1, 2, 4, 6, 10].find((step) => step * power >= highest);
  const first = Math.min(
      isRate ? about.frames[0].minutes : Infinity,
      leads[0].minutes - about.step,
    ),
    last = leads.at(-1).minutes;
  const pen = cleared(canvas),
    [left, right, high, low] = [26, canvas.clientWidth - 18, 22, canvas.clientHeight - 18];
  const across = (minutes) => left + ((minutes - first) / (last - first)) * (right - left);
  const up = (value) => low - (value / top) * (low - high);
  const trace = (points) => {
    pen.beginPath();
    points.forEach(([minutes, value], index) => {
      pen[Number.isNaN(points[index - 1]?.[1]) ? "moveTo" : "lineTo"](across(minutes), up(value));
    });
  };
  const line = (points, strokeStyle, lineWidth) => {
    trace(points);
    Object.assign(pen, { strokeStyle, lineWidth }).stroke();
  };

  Object.assign(pen, {
    fillStyle: inks.faint,
    font: "11px system-ui, sans-serif",
    textAlign: "right",
  });
  for (const value of [0, top / 2, top]) {
    line(
      [
        [first, value],
        [last, value],
      ],
      "#dde1e5",
      1,
    );
    pen.fillText(value, left - 4, up(value) + 4);
  }
  pen.textAlign = "center";
  let free = Infinity;
  for (const { minutes, clock } of [...about.frames].reverse()) {
    if (across(minutes) > free) continue;
    pen.fillText(clock, across(minutes), low + 14);
    free = across(minutes) - 48;
  }
  pen.textAlign = "left";
  const key =
    canvas.clientWidth > 380
      ? `: members, median and 10 to 90%${radar ? "; radar in black" : ""}`
      : "";
  pen.fillText(`${isRate ? "Rate" : "Total"} (${scale.units})${key}`, left, 12);
  const width = across(about.step) - across(0);
  leads.forEach(
    ({ minutes }, lead) =>
      unknownAt(quantity, lead, cell) &&
      hatchOver(pen, across(minutes) - width, high, width, low - high),
  );

  const origin = isRate ? [] : [[leads[0].minutes - about.step, 0]];
  trace([...origin, ...band(0.1), ...band(0.9).reverse()]);
  Object.assign(pen, { fillStyle: `${inks.plume}30` }).fill();
  for (const values of series) line([...origin, ...overTime(values)], `${inks.plume}50`, 0.8);
  line([...origin, ...band(0.5)], inks.plume, 2.2);
  line([...origin, ...seen], inks.ink, 1.8);
  const now = about.frames[frame].minutes;
  if (now >= first)
    line(
      [
        [now, 0],
        [now, top],
      ],
      inks.place,
      1,
    );

  const [least, median, most] = [0.1, 0.5, 0.9].map((share) =>
    valueText(band(share).at(-1)[1], scale),
  );
  canvas.ariaLabel = `${isRate ? "Rate at" : "Total to"} ${leads.at(-1).clock}: median ${median}, 10 to 90% from ${least} to ${most}; axis to ${top}`;
}
