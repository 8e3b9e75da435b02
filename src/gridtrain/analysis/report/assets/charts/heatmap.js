// The result over two axes: cells for a grid, dots for sampled points.

const NO_AXIS = { name: "", labels: [""], numbers: [null], at: configs.map(() => 0) };
const MOST_DOTS = 2000;
const DENSE = 30; // values on an axis, past which cells have no gaps and no marks
const PICTURE = 64; // values on both, from which the map gets a row to itself
const FINEST = 400; // values on an axis that each get a pixel on a laptop's screen
const MARGINS = 170; // pixels, for the labels and the colour bar
const CAPTION = 42; // pixels that a number needs

function setUpHeatmap() {
  if (!data.axes.length || !data.results.length) return;
  const names = data.axes.map((axis) => axis.name);
  const sizes = data.axes.map((axis) => axis.labels.length);
  const [x, y = x] = [...sizes.keys()].sort((a, b) => sizes[b] - sizes[a]);
  fillSelect($("heatmap-x"), names, x);
  fillSelect($("heatmap-y"), names, y);
  $("heatmap-x").onchange = $("heatmap-y").onchange = () => drawChart($("heatmap"));
  $("heatmap-x").closest(".controls").hidden = names.length < 2;
  const isPicture = x !== y && sizes[y] >= PICTURE && !isScattered(data.axes[x], data.axes[y]);
  $("heatmap-section").classList.toggle("picture", isPicture);
  addChart($("heatmap"), heatmapFigure);
  addEventListener("resize", () => drawChart($("heatmap")));
}

// Zipped axes fill only a diagonal, which among many cells would be too thin to see.
const isScattered = (across, up) =>
  across.sampled ||
  up.sampled ||
  across.labels.length * up.labels.length > Math.max(8 * configs.length, 10_000);

function heatmapFigure() {
  const [first, second] = ["heatmap-x", "heatmap-y"].map((id) => data.axes[$(id).selectedIndex]);
  const [across, up] = [first, second === first ? NO_AXIS : second];
  const [x, y] = [settingAxis(across, true), settingAxis(up, true)];
  const cellOf = (config) => across.at[config] * up.labels.length + up.at[config];
  const shown = firstOfEach(selection.order, cellOf);
  const scored = shown.filter(isScored);
  const scale = resultScale(scored);
  const shades = selection.sign > 0 ? [...VIRIDIS].reverse() : VIRIDIS;
  const colouring = {
    colorscale: shades.map((shade, index) => [index / (shades.length - 1), shade]),
    showscale: scored.length > 0,
    colorbar: {
      title: { ...titled(selection.result.name), side: "right" },
      thickness: 12,
      outlinewidth: 0,
      ypad: 0,
      tickfont: { size: 11, color: colour("muted") },
      tickvals: scale.marks.map(([place]) => place),
      ticktext: scale.marks.map(([, text]) => text),
    },
  };
  const scattered = isScattered(across, up);
  const plot = { across, up, x, y, shown, scored, scale, colouring, cellOf };
  const { shapes = [], ...figure } = scattered ? dots(plot) : cells(plot);
  const grid = { showgrid: scattered, showline: scattered };
  const [xaxis, yaxis] = [x, y].map(({ layout }) => ({ ...layout, ...grid }));
  return { ...figure, layout: { xaxis, yaxis, shapes } };
}

function cells(plot) {
  const { across, up, x, y, shown, scored, scale, colouring, cellOf } = plot;
  const dense = Math.max(across.labels.length, up.labels.length) > DENSE;
  const rivalsOf = (config) => selection.order.filter((other) => cellOf(other) === cellOf(config));
  const layer = (items, value, style) => {
    const table = () => (items.length ? up.labels.map(() => across.labels.map(() => null)) : []);
    const [z, owners] = [table(), table()];
    for (const config of items) {
      z[y.at(config)][x.at(config)] = value(config);
      owners[y.at(config)][x.at(config)] = config;
    }
    const configAt = ({ pointNumber: [row, column] }) => owners[row][column];
    const gap = dense ? 0 : 2;
    return {
      type: "heatmap",
      z,
      describe: (point) => [...describe(configAt(point)), ...rivalry(rivalsOf(configAt(point)))],
      configAt,
      zmin: 0,
      zmax: 1,
      xgap: gap,
      ygap: gap,
      hoverongaps: false,
      showscale: false,
      ...style,
    };
  };
  const between = (from, to) => ({ colorscale: [...[colour(from), colour(to)].entries()] });
  // Cells too small for a cross are coloured instead, by how long they lasted.
  const isOrange = (config) => dense && kindOf(config) === "diverged";
  const orange = shown.filter(isOrange);
  const grey = shown.filter((config) => !isScored(config) && !isOrange(config));
  const traces = [
    layer(scored, (config) => scale.at(valueOf(config)), colouring),
    layer(grey, () => 0, between("void", "void")),
    layer(orange, shareTrained, between("alert", "late")),
  ];
  if (!dense) traces.push(captions(plot));

  const [key, shapes] = [[], []];
  if (selection.best !== undefined) {
    const reach = Math.max(0.5, across.labels.length / 100);
    const [x0, x1] = [-reach, reach].map((shift) => x.at(selection.best) + shift);
    const height = Math.max(0.5, up.labels.length / 100);
    const [y0, y1] = [-height, height].map((shift) => y.at(selection.best) + shift);
    const color = dense ? "#14181f" : colour("alert");
    shapes.push({ type: "rect", x0, y0, x1, y1, line: { color, width: dense ? 1.5 : 2.5 } });
    key.push({ shape: "outline", color: dense ? colour("ink") : color, text: "best" });
  }
  const kinds = unscoredKinds(shown);
  const greys = kinds.filter((kind) => kind !== "diverged").map((kind) => UNSCORED[kind].text);
  if (greys.length) key.push({ shape: "cell", color: colour("void"), text: greys.join(", or ") });
  if (orange.length) {
    key.push({ shape: "cell", color: colour("alert"), text: "diverged, and paler if later" });
  } else key.push(...unscoredKey(kinds.filter((kind) => kind === "diverged")));
  const isProjected = shown.length < selection.order.length;
  const note = sentences(
    `Each cell is ${isProjected ? "the best config over the other axes" : "one config"}` +
      (isRepeated ? `: its ${data.aggregate} over ${data.replicate}s.` : "."),
    !dense && scored.some(isPartial) && `* Some ${data.replicate}s have no value.`,
    hasRoom(plot) &&
      grey.some((config) => valueOf(config) !== null) &&
      "A value in brackets is from the step below it, and cannot be compared with the others.",
    shown.length < across.labels.length * up.labels.length &&
      `Blank cells have no config${isFiltered() ? " that passes the filter" : ""}.`,
    Math.max(across.labels.length, up.labels.length) > FINEST &&
      "Cells may be smaller than pixels: drag over a part to enlarge it.",
  );
  return { traces, shapes, key, note };
}

// What else lies behind a cell.
function rivalry(rivals) {
  if (rivals.length < 2) return [];
  const kinds = [...grouped(rivals, kindOf)].filter(([kind]) => kind !== "scored");
  const parts = kinds.map(([kind, items]) => `, ${whole(items.length)} ${kind}`);
  return [`the first of ${count(rivals.length, "config")} here${parts.join("")}`];
}

function hasRoom({ across, up }) {
  const cell = ($("heatmap").clientWidth - MARGINS) / across.labels.length;
  return cell >= CAPTION && Math.max(across.labels.length, up.labels.length) <= 12;
}

function captions(plot) {
  const { across, shown, scale, x, y } = plot;
  const roomy = hasRoom(plot);
  const hasDiverged = (config) => kindOf(config) === "diverged";
  const text = (config) => {
    if (hasDiverged(config)) return "×";
    const mark = isPartial(config) ? "*" : "";
    if (!roomy) return mark;
    if (valueOf(config) === null) return isDone(config) ? selection.result.missing : "";
    const digits = Math.abs(valueOf(config)) >= 1e6 ? 1 : across.labels.length > 8 ? 2 : 3;
    const value = format(valueOf(config), digits);
    return isScored(config) ? value + mark : `(${value})<br>at ${stepOf(config)}`;
  };
  const ink = (config) => {
    if (!isScored(config)) return colour(hasDiverged(config) ? "alert" : "muted");
    return scale.merit(valueOf(config)) > 0.55 ? "#14181f" : "#ffffff";
  };
  const [digits, cross] = [across.labels.length > 6 ? 10.5 : 12, roomy ? 22 : 13];
  const size = (config) => (hasDiverged(config) ? cross : isScored(config) ? digits : 10);
  return {
    x: shown.map(x.at),
    y: shown.map(y.at),
    mode: "text",
    text: shown.map(text),
    textfont: { color: shown.map(ink), size: shown.map(size) },
  };
}

function dots({ x, y, shown: all, scale, colouring }) {
  const shown = thin(all, MOST_DOTS);
  const size = shown.length > 300 ? 6 : 12;
  const markers = (items, marker) => ({ ...pointsOf(items, x.at, y.at), marker });
  const kinds = unscoredKinds(shown);
  const worstFirst = shown.filter(isScored).reverse();
  const best = selection.best === undefined ? [] : [selection.best];
  const traces = [
    ...kinds.map((kind) =>
      markers(
        shown.filter((config) => kindOf(config) === kind),
        unscoredMarker(kind, 0.6 * size),
      ),
    ),
    markers(worstFirst, {
      ...colouring,
      size,
      color: worstFirst.map((config) => scale.at(valueOf(config))),
      cmin: 0,
      cmax: 1,
      line: { color: colour("muted"), width: 0.5 },
    }),
    markers(best, {
      symbol: "circle-open",
      size: size + 9,
      color: colour("alert"),
      line: { width: 2 },
    }),
  ];
  const ring = best.map(() => ({ shape: "ring", color: colour("alert"), text: "best" }));
  const note = sentences(
    all.length < selection.order.length
      ? "Each dot is the best config over the other axes."
      : "Each dot is a config.",
    shown.length < all.length && `${whole(shown.length)} of ${count(all.length, "dot")} are drawn.`,
  );
  return { traces, key: [...ring, ...unscoredKey(kinds)], note };
}
