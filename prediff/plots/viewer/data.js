// The forecast, unpacked (see packing.py), and the fields that are worked out from it.
// A field has a shape, a scale, `at(cell)` for its value, and `low(cell)` for the least that the
// value can be, which decides its colour. Both are NaN without coverage.

const about = JSON.parse(document.getElementById("about").textContent);
const packed = JSON.parse(document.getElementById("rain").textContent);
const cellCount = packed.shape[0] * packed.shape[1];
const leadCount = about.frames.length - about.past;

async function inflate(text, [, columns]) {
  const binary = atob(text),
    bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const codes = new Uint8Array(await new Response(stream).arrayBuffer());
  for (let i = columns; i < codes.length; i++) codes[i] += codes[i - columns];
  return codes;
}

const [inflow, ...members] = await Promise.all(
  [packed.inflow, ...packed.members].map((text) => inflate(text, packed.shape)),
);
const radar = packed.radar && (await inflate(packed.radar.rates, packed.radar.shape));

for (const scale of [about.rate, about.total]) {
  const byCode = (list) => Float64Array.from({ length: 256 }, (_, code) => list[code] ?? NaN);
  scale.value = byCode(scale.values);
  scale.low = byCode([0, ...scale.edges]);
}

// Only a member's last total is stored. Its rates say how much of that has fallen by each lead.
const rateSums = { lead: -1, sofar: null, whole: null };

function sumRatesTo(lead) {
  if (!rateSums.sofar || lead < rateSums.lead) {
    rateSums.sofar = members.map(() => new Float32Array(cellCount));
    rateSums.lead = -1;
  }
  const value = about.rate.value;
  while (rateSums.lead < lead) {
    const offset = ++rateSums.lead * cellCount;
    members.forEach((codes, member) => {
      const sums = rateSums.sofar[member];
      for (let cell = 0; cell < cellCount; cell++) sums[cell] += value[codes[offset + cell]];
    });
  }
  return rateSums.sofar;
}

const fallenShare = (sofar, whole, lead) => (whole ? sofar / whole : (lead + 1) / leadCount);

function memberField(quantity, member, lead) {
  const scale = about[quantity],
    codes = members[member],
    shape = packed.shape;
  const offset = (quantity === "rate" ? lead : leadCount) * cellCount;
  const stored = (cell) => scale.value[codes[offset + cell]];
  if (quantity === "rate" || lead === leadCount - 1) {
    return { shape, scale, at: stored, low: (cell) => scale.low[codes[offset + cell]] };
  }
  const whole = (rateSums.whole ??= sumRatesTo(leadCount - 1))[member];
  const sofar = sumRatesTo(lead)[member];
  const at = (cell) => stored(cell) * fallenShare(sofar[cell], whole[cell], lead);
  return { shape, scale, at, low: at };
}

// The mean over members of `measure(field, cell)`.
function ensembleField(quantity, lead, scale, measure) {
  const sums = new Float64Array(cellCount);
  members.forEach((_, member) => {
    const field = memberField(quantity, member, lead);
    for (let cell = 0; cell < cellCount; cell++) sums[cell] += measure(field, cell);
  });
  const at = (cell) => sums[cell] / members.length;
  return { shape: packed.shape, scale, at, low: at };
}

function meanField(quantity, lead) {
  return ensembleField(quantity, lead, about[quantity], (field, cell) => field.at(cell));
}

function chanceField(quantity, level, lead) {
  return ensembleField(quantity, lead, about.chance, (field, cell) => {
    const low = field.low(cell);
    return Number.isNaN(low) ? NaN : +(low >= level);
  });
}

function radarField(frame) {
  const shape = packed.radar?.shape ?? packed.shape,
    index = about.frames[frame].radar;
  const code = (cell) => (index === null ? 255 : radar[index * shape[0] * shape[1] + cell]);
  const scale = about.rate;
  return {
    shape,
    scale,
    at: (cell) => scale.value[code(cell)],
    low: (cell) => scale.low[code(cell)],
  };
}

// A total is unknown once any of its leads is.
function unknownAt(quantity, lead, cell) {
  for (let each = quantity === "rate" ? lead : 0; each <= lead; each++) {
    if (inflow[each * cellCount + cell]) return true;
  }
  return false;
}

function cellAt([rows, columns], [x, y]) {
  const [width, height] = about.map.size;
  const index = (share, count) => Math.min(Math.floor(share * count), count - 1);
  return index(y / height, rows) * columns + index(x / width, columns);
}

// Each member's rates and running totals in a cell.
function plumeAt(cell) {
  const leads = [...Array(leadCount).keys()];
  const rate = members.map((codes) =>
    leads.map((lead) => about.rate.value[codes[lead * cellCount + cell]]),
  );
  const total = rate.map((rates, member) => {
    const last = about.total.value[members[member][leadCount * cellCount + cell]];
    let sofar = 0;
    const sums = rates.map((value) => (sofar += value));
    return sums.map((sum, lead) => last * fallenShare(sum, sofar, lead));
  });
  return { rate, total };
}

// Interpolated in the lattice that the page carries.
function lonLatAt([x, y]) {
  const [width, height] = about.map.size,
    mix = (a, b, share) => a + (b - a) * share;
  return about.map.lonlat.map((table) => {
    const last = table.length - 1,
      across = (x / width) * last,
      down = (y / height) * last;
    const row = Math.min(Math.floor(down), last - 1),
      column = Math.min(Math.floor(across), last - 1);
    const along = (line) => mix(line[column], line[column + 1], across - column);
    return mix(along(table[row]), along(table[row + 1]), down - row);
  });
}

const KM_PER_DEGREE = 111.2,
  TOWN_RADIUS_KM = 3;
const landmarks = !about.map.lonlat
  ? []
  : [...about.map.places, ...about.map.towns]
      .filter(([, , , isPoint]) => isPoint)
      .map(([name, x, y]) => [name, ...lonLatAt([x, y])]);

// Such as "8 km NE of Utrecht, 52.14°N 5.20°E".
function placeName([x, y]) {
  if (!about.map.lonlat) {
    const [left, bottom, right, top] = about.map.box,
      [width, height] = about.map.size;
    const round = (value) => +value.toPrecision(5);
    return `x ${round(left + (x / width) * (right - left))}, y ${round(top - (y / height) * (top - bottom))}`;
  }
  const [lon, lat] = lonLatAt([x, y]),
    narrowing = Math.cos((lat * Math.PI) / 180);
  const degrees = (value, sides) => `${Math.abs(value).toFixed(2)}°${sides[+(value < 0)]}`;
  const position = `${degrees(lat, "NS")} ${degrees(((lon + 540) % 360) - 180, "EW")}`;
  // Towns come largest first, and a district must be clearly nearer to win over its city.
  let nearest = { km: Infinity };
  for (const [name, townLon, townLat] of landmarks) {
    const east = (lon - townLon) * narrowing,
      north = lat - townLat;
    const km = Math.hypot(east, north) * KM_PER_DEGREE;
    if (km < nearest.km - TOWN_RADIUS_KM) nearest = { name, km, bearing: Math.atan2(east, north) };
  }
  if (!nearest.name) return position;
  const side = ["N", "NE", "E", "SE", "S", "SW", "W", "NW"].at(
    Math.round(nearest.bearing / (Math.PI / 4)),
  );
  const away = nearest.km < TOWN_RADIUS_KM ? "" : `${Math.round(nearest.km)} km ${side} of `;
  return `${away}${nearest.name}, ${position}`;
}

function valueText(value, scale) {
  if (Number.isNaN(value)) return "no radar";
  if (scale.units === "%") return `${Math.round(100 * value)}%`;
  if (value < scale.levels[0]) return `under ${scale.levels[0]} ${scale.units}`;
  return `${+value.toPrecision(2)} ${scale.units}`;
}
