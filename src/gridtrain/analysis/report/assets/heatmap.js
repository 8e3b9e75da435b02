// The result over two axes: cells for a grid, dots for sampled points.

const NO_AXIS = { name: "", labels: [""], numbers: [null], at: configs.map(() => 0) };
const MOST_CELLS = 250_000;

function setUpHeatmap() {
  if (!data.axes.length || !data.results.length) return;
  $("heatmap-section").hidden = false;
  const names = data.axes.map((axis) => axis.name);
  const [x, y = x] = [...data.axes.keys()].sort(
    (a, b) => data.axes[b].labels.length - data.axes[a].labels.length,
  );
  fillSelect($("heatmap-x"), names, x);
  fillSelect($("heatmap-y"), names, y);
  $("heatmap-x").onchange = $("heatmap-y").onchange = drawHeatmap;
  $("heatmap-x").closest(".controls").hidden = names.length < 2;
}

function drawHeatmap() {
  if ($("heatmap-section").hidden) return;
  const result = chosenResult();
  const [first, second] = ["heatmap-x", "heatmap-y"].map((id) => data.axes[$(id).selectedIndex]);
  const [across, up] = [first, second === first ? NO_AXIS : second];
  const [x, y] = [settingAxis(across, true), settingAxis(up, true)];
  const scattered =
    across.sampled || up.sampled || across.labels.length * up.labels.length > MOST_CELLS;
  const all = bestBy((config) => across.at[config] * up.labels.length + up.at[config]);
  const shown = scattered ? thin(all, 2000) : all;
  const measured = shown.filter((config) => result.mean[config] !== null);
  const scale = resultScale(
    result,
    measured.map((config) => result.mean[config]),
  );
  const colouring = {
    colorscale: scale.colorscale,
    showscale: measured.length > 0,
    colorbar: {
      title: { text: plain(result.name, 40), side: "right" },
      thickness: 12,
      outlinewidth: 0,
      ypad: 0,
      tickfont: { size: 11, color: colour("muted") },
      ...scale.ticks,
    },
  };
  const plot = { result, across, up, x, y, shown, measured, scale, colouring };
  const { traces, shapes, notes } = scattered ? dots(plot) : cells(plot);
  const grid = { showgrid: scattered, showline: scattered };
  draw($("heatmap"), traces, {
    xaxis: { ...x.layout, ...grid },
    yaxis: { ...y.layout, ...grid },
    shapes,
  });

  if (shown.length < all.length) notes.push(`${shown.length} of ${all.length} points are drawn.`);
  if (shown.some(hasDiverged)) notes.push("× diverged.");
  $("heatmap-note").textContent = notes.join(" ");
}

function pointsOf(items, { x, y }) {
  return { type: "scatter", x: items.map(x.at), y: items.map(y.at) };
}

function cells(plot) {
  const { result, across, up, x, y, shown, measured, scale, colouring } = plot;
  const layer = (items, value) => {
    const table = () => up.labels.map(() => across.labels.map(() => null));
    const [z, hovertext] = [table(), table()];
    for (const config of items) {
      z[y.at(config)][x.at(config)] = value(config);
      hovertext[y.at(config)][x.at(config)] = hoverText(config, result);
    }
    const gap = across.labels.length > 30 || up.labels.length > 30 ? 0 : 2;
    return {
      type: "heatmap",
      z,
      hovertext,
      zmin: 0,
      zmax: 1,
      xgap: gap,
      ygap: gap,
      hoverongaps: false,
    };
  };
  const empty = shown.filter((config) => result.mean[config] === null);
  const traces = [{ ...layer(measured, (config) => scale.at(result.mean[config])), ...colouring }];
  if (empty.length) {
    traces.push({
      ...layer(empty, () => 0),
      colorscale: [
        [0, colour("void")],
        [1, colour("void")],
      ],
      showscale: false,
    });
  }

  const roomy = across.labels.length <= 12 && up.labels.length <= 16;
  const caption = (config) => {
    const mean = result.mean[config];
    if (hasDiverged(config)) return "×";
    const mark = data.diverged[config] ? "*" : "";
    if (mean === null) return roomy && isFinished(config) ? result.missing : "";
    const text = format(mean, across.labels.length > 8 ? 2 : 3);
    return roomy ? (isFinished(config) ? text : `(${text})`) + mark : mark;
  };
  const ink = (config) => {
    if (result.mean[config] === null) return colour(hasDiverged(config) ? "alert" : "ink");
    return scale.merit(result.mean[config]) > 0.55 ? "#14181f" : "#ffffff";
  };
  const captioned = thin(shown.filter(caption), 2000);
  const crossSize = Math.max(
    7,
    Math.min(22, 420 / Math.max(across.labels.length, up.labels.length)),
  );
  const size = captioned.map((config) =>
    hasDiverged(config) ? crossSize : across.labels.length > 6 ? 10.5 : 12,
  );
  traces.push({
    ...pointsOf(captioned, plot),
    mode: "text",
    text: captioned.map(caption),
    textfont: { color: captioned.map(ink), size },
  });

  const notes = ["Each cell is the mean over seeds."];
  if (data.axes.length > (up === NO_AXIS ? 1 : 2))
    notes[0] = "Each cell is the best config over the other axes.";
  const shapes = [];
  if (measured[0] === 0) {
    const [left, bottom] = [x.at(0) - 0.5, y.at(0) - 0.5];
    shapes.push({
      type: "rect",
      x0: left,
      x1: left + 1,
      y0: bottom,
      y1: bottom + 1,
      line: { color: colour("alert"), width: 2.5 },
    });
    notes.push("The best is outlined.");
  }
  if (measured.some((config) => data.diverged[config])) notes.push("* some seeds diverged.");
  if (!measured.every(isFinished))
    notes.push(
      roomy
        ? "Values in brackets are from before the end of training."
        : "Some values are from before the end of training.",
    );
  return { traces, shapes, notes };
}

function dots(plot) {
  const { result, shown, measured, scale, colouring } = plot;
  const size = shown.length > 300 ? 6 : 12;
  const markers = (items, marker) => ({
    ...pointsOf(items, plot),
    mode: "markers",
    hovertext: items.map((config) => hoverText(config, result)),
    marker: { size, ...marker },
  });
  const worstFirst = [...measured].reverse();
  const traces = [
    markers(
      shown.filter((config) => result.mean[config] === null && !hasDiverged(config)),
      { symbol: "circle-open", color: colour("muted") },
    ),
    markers(shown.filter(hasDiverged), {
      symbol: "x-thin",
      size: size * 0.7,
      line: { color: colour("alert"), width: 1.5 },
    }),
    markers(worstFirst, {
      ...colouring,
      color: worstFirst.map((config) => scale.at(result.mean[config])),
      symbol: worstFirst.map((config) => (isFinished(config) ? "circle" : "diamond")),
      cmin: 0,
      cmax: 1,
      line: { color: colour("muted"), width: 0.5 },
    }),
    markers(
      measured.filter((config) => config === 0),
      { symbol: "circle-open", size: size + 9, color: colour("alert"), line: { width: 2 } },
    ),
  ];
  const notes = ["Each dot is a config, and the best is ringed."];
  if (!measured.every(isFinished)) notes.push("Diamonds did not train to the end.");
  return { traces, shapes: [], notes };
}
