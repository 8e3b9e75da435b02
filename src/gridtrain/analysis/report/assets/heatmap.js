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
  $("heatmap-note").textContent = notes.join(" ");
}

function pointsOf(items, { x, y }) {
  return { type: "scatter", x: items.map(x.at), y: items.map(y.at) };
}

function cells(plot) {
  const { result, across, up, x, y, shown, measured, scale, colouring } = plot;
  const dense = Math.max(across.labels.length, up.labels.length) > 30;
  const layer = (items, value) => {
    const table = () => up.labels.map(() => across.labels.map(() => null));
    const [z, hovertext] = [table(), table()];
    for (const config of items) {
      z[y.at(config)][x.at(config)] = value(config);
      hovertext[y.at(config)][x.at(config)] = hoverText(config, result);
    }
    const gap = dense ? 0 : 2;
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
  const traces = [{ ...layer(measured, (config) => scale.at(result.mean[config])), ...colouring }];
  const empty = shown.filter((config) => result.mean[config] === null);
  if (empty.length) {
    // Cells too small for a cross are coloured instead.
    const colorscale = [...[colour("void"), colour("alert")].entries()];
    const blanks = layer(empty, (config) => Number(dense && hasDiverged(config)));
    traces.push({ ...blanks, colorscale, showscale: false });
  }

  const projected = data.axes.length > (up === NO_AXIS ? 1 : 2);
  const notes = [
    `Each cell is the ${projected ? "best config over the other axes" : "mean over seeds"}.`,
  ];
  const shapes = [];
  if (measured[0] === 0) {
    const [x0, y0] = [x.at(0) - 0.5, y.at(0) - 0.5];
    const line = { color: colour(dense ? "ink" : "alert"), width: 2.5 };
    shapes.push({ type: "rect", x0, y0, x1: x0 + 1, y1: y0 + 1, line });
    notes.push("The best is outlined.");
  }
  if (!dense) traces.push(captions(plot));
  if (shown.some(hasDiverged)) notes.push(dense ? "Orange cells diverged." : "× diverged.");
  if (!dense && measured.some((config) => data.diverged[config]))
    notes.push("* some seeds diverged.");
  if (!measured.every(isFinished)) {
    notes.push(
      `${hasRoom(plot) ? "Values in brackets" : "Some values"} are from before the end of training.`,
    );
  }
  return { traces, shapes, notes };
}

function hasRoom({ across, up }) {
  return across.labels.length <= 12 && up.labels.length <= 16;
}

function captions(plot) {
  const { result, across, shown, scale } = plot;
  const text = (config) => {
    if (hasDiverged(config)) return "×";
    const [mean, mark] = [result.mean[config], data.diverged[config] ? "*" : ""];
    if (!hasRoom(plot)) return mark;
    if (mean === null) return isFinished(config) ? result.missing : "";
    const value = format(mean, across.labels.length > 8 ? 2 : 3);
    return (isFinished(config) ? value : `(${value})`) + mark;
  };
  const ink = (config) => {
    if (result.mean[config] === null) return colour(hasDiverged(config) ? "alert" : "ink");
    return scale.merit(result.mean[config]) > 0.55 ? "#14181f" : "#ffffff";
  };
  const [digits, cross] = [across.labels.length > 6 ? 10.5 : 12, hasRoom(plot) ? 22 : 13];
  const size = shown.map((config) => (hasDiverged(config) ? cross : digits));
  return {
    ...pointsOf(shown, plot),
    mode: "text",
    text: shown.map(text),
    textfont: { color: shown.map(ink), size },
  };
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
  if (shown.some(hasDiverged)) notes.push("× diverged.");
  if (!measured.every(isFinished)) notes.push("Diamonds did not train to the end.");
  return { traces, shapes: [], notes };
}
