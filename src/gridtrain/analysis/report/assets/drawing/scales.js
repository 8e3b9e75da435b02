// Where values lie along an axis or a colour bar, and how it is labelled.

const BLOWN_UP = 1000; // times the upper quartile of a loss

function wantsLog(values) {
  const [low, high] = extent(values);
  return low > 0 && high > 10 * low;
}

// The value past which losses share the worst place on a scale, so that one of 1e30 flattens nothing.
function ceilingOf(values) {
  const sorted = Float64Array.from(values).sort();
  const quartile = sorted[Math.floor(0.75 * (sorted.length - 1))];
  const highest = sorted.at(-1);
  if (selection.sign < 0 || !(quartile > 0)) return highest;
  return sorted.findLast((value) => value <= BLOWN_UP * quartile);
}

// Whether a config diverged, or has a loss so far above the best that its curve would hide the rest.
function hasBlownUp(config) {
  const { best, sign } = selection;
  if (best === undefined) return false;
  const usual = Math.max(valueOf(best), 1); // the best may be next to zero
  const isHuge = sign > 0 && valueOf(best) > 0 && valueOf(config) > BLOWN_UP * usual;
  return isHuge || statusOf(config) === "diverged";
}

// Maps these configs' scores onto 0 (lowest) to 1 (highest). It reaches well past the best one's
// noise, or the second of two equal configs would get the worst colour.
function resultScale(items) {
  const values = items.map(valueOf);
  const [below, above] = spreadOf(selection.best) ?? [];
  const noisy = valueOf(selection.best) + 2 * selection.sign * (above - below);
  if (Number.isFinite(noisy) && noisy * valueOf(selection.best) > 0) values.push(noisy);
  const log = $("result-log").checked;
  const forward = log ? Math.log10 : (value) => value;
  const [[low, highest], high] = [extent(values), ceilingOf(values)];
  const at = (value) =>
    high > low
      ? (forward(Math.min(value, high)) - forward(low)) / (forward(high) - forward(low))
      : 0.5 + 0.5 * (value > high);
  let marks = high > low ? roundTicks(low, high, log) : [low].filter(Number.isFinite);
  marks = marks.map((value) => [at(value), format(value)]);
  if (highest > high)
    marks = [...marks.filter(([place]) => place < 0.94), [1, `≥ ${format(high, 2)}`]];
  return { at, marks, merit: (value) => (selection.sign > 0 ? 1 - at(value) : at(value)) };
}

function roundTicks(low, high, log) {
  const span = (first, last) =>
    Array.from({ length: Math.max(last - first + 1, 0) }, (_, i) => first + i);
  if (log && high > 8 * low) {
    const decades = span(Math.floor(Math.log10(low)), Math.floor(Math.log10(high)));
    const stride = Math.ceil(decades.length / 7);
    const leads = high > 1000 * low ? [1] : high > 40 * low ? [1, 3] : [1, 2, 5];
    const ticks = decades
      .filter((power) => power % stride === 0)
      .flatMap((power) => leads.map((lead) => lead * 10 ** power));
    return ticks.filter((tick) => tick >= low && tick <= high);
  }
  const unit = 10 ** Math.floor(Math.log10((high - low) / 6));
  const step = unit * [1, 2, 5, 10].find((lead) => lead * unit >= (high - low) / 6);
  return span(Math.ceil(low / step), Math.floor(high / step)).map((index) =>
    Math.min(index * step, high),
  );
}

// With as many digits as tell them apart.
function tickTexts(ticks) {
  for (let digits = 4; ; digits++) {
    const texts = ticks.map((tick) => format(tick, digits));
    if (new Set(texts).size === ticks.length || digits === 17) return texts;
  }
}

const titled = (name) => ({ text: plain(cutMiddle(name, 44)) });

// A Plotly axis for measured values. Plotly's own log ticks read "2, 5, 0.1, 2, 5".
function valueAxis(name, values, log) {
  const axis = { title: titled(name), type: log ? "log" : "linear", exponentformat: "e" };
  const [low, high] = extent(values);
  // Around a single value Plotly would reach 1 each way, into losses below zero.
  if (!log && low === high && low) axis.range = [-0.1, 0.1].map((by) => low + by * Math.abs(low));
  if (!log || !(high > low)) return axis;
  const tickvals = roundTicks(low / 1.05, high * 1.05, true);
  return { ...axis, tickvals, ticktext: tickTexts(tickvals) };
}

// [place, text] for an axis whose values are spaced evenly: each value, or round ones among many.
function levelMarks(axis) {
  const { labels, numbers, log } = axis;
  if (labels.length <= 12 || !isNumeric(axis) || hasOutlier(axis)) {
    const stride = Math.ceil(labels.length / 24);
    return [...shorten(labels, 22).entries()].filter(([index]) => index % stride === 0);
  }
  const ticks = roundTicks(numbers[0], numbers.at(-1), log);
  return tickTexts(ticks).map((text, index) => [levelOf(axis, ticks[index]), text]);
}

// A Plotly axis for a swept setting, and where on it each config lies. Numbers keep their
// distances, unless they are to be spaced `evenly`.
function settingAxis(axis, evenly) {
  if (axis.sampled || (!evenly && isNumeric(axis) && !hasOutlier(axis))) {
    const layout = valueAxis(axis.name, axis.numbers, axis.log);
    if (!axis.sampled && axis.labels.length <= 6)
      Object.assign(layout, { tickvals: axis.numbers, ticktext: axis.labels });
    return { layout, at: (config) => axis.numbers[axis.at[config]], place: (value) => value };
  }
  const marks = levelMarks(axis);
  return {
    layout: {
      title: titled(axis.name),
      type: "linear",
      tickvals: marks.map(([place]) => place),
      ticktext: marks.map(([, text]) => plain(text)),
      range: [-0.5, axis.labels.length - 0.5],
    },
    at: (config) => axis.at[config],
    place: (value) => levelOf(axis, value),
  };
}

// Where any number lies among an axis's values, when those are spaced evenly.
function levelOf({ numbers, log }, value) {
  const scale = log ? Math.log : (each) => each;
  const next = numbers.findIndex((each) => each >= value);
  const above = next < 0 ? numbers.length - 1 : Math.max(next, 1);
  const [low, high] = [scale(numbers[above - 1]), scale(numbers[above])];
  return above - 1 + (scale(value) - low) / (high - low);
}

// Whether one gap takes most of an axis of ratios, as that up to a rate of 1e30 does.
function hasOutlier({ numbers, log }) {
  if (!log || numbers.length < 3) return false;
  const gaps = numbers.slice(1).map((value, i) => Math.log(value / numbers[i]));
  return extent(gaps)[1] > 0.8 * Math.log(numbers.at(-1) / numbers[0]);
}

// Whether a line along it reads better with even gaps, as for a decay of 0, 0.001, 0.01 and 0.1.
function isUneven(axis) {
  if (axis.log || !isNumeric(axis)) return false;
  const [least, most] = extent(axis.numbers.slice(1).map((value, i) => value - axis.numbers[i]));
  return most > 8 * least && axis.labels.length <= 12;
}
