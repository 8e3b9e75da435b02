// For each axis the best result over the others, and the best result against the budget.

const PROFILE_BINS = 10;

function setUpProfiles() {
  const measured = data.results.length > 0 && data.results[0].mean.some((mean) => mean !== null);
  $("profiles-section").hidden = !measured || !data.axes.length;
  $("budget-section").hidden = !data.budget;
  if ($("profiles-section").hidden) return;
  $("profiles").append(
    ...data.axes.map((_, index) =>
      element("div", { id: `profile-${index}`, className: "chart short" }),
    ),
  );
}

function drawProfiles() {
  if (!$("profiles-section").hidden)
    data.axes.forEach((axis, index) => drawProfile($(`profile-${index}`), axis));
  if (data.budget) drawBudget();
}

function drawProfile(target, axis) {
  const result = chosenResult();
  const log = $("result-log").checked;
  const x = settingAxis(axis, false);
  // No two samples share a value, so neighbouring values compete instead.
  const width = axis.sampled ? Math.max(axis.labels.length / PROFILE_BINS, 3) : 1;
  const winners = thin(
    bestBy((config) => Math.floor(axis.at[config] / width)),
    400,
  ).sort((a, b) => axis.at[a] - axis.at[b]);
  const others = thin(
    configs.filter((config) => result.mean[config] !== null),
    400,
  );
  const lost = winners.filter(hasDiverged);
  const points = (items) => ({
    x: items.map(x.at),
    y: items.map((config) => result.mean[config]),
    hovertext: items.map((config) => hoverText(config, result)),
    mode: "markers",
  });
  const stds = winners.map((config) => result.std[config] ?? 0);
  // On a log scale, a bar that reached zero would have no end.
  const below = stds.map((std, index) =>
    log ? Math.min(std, 0.9 * result.mean[winners[index]]) : std,
  );
  const traces = [
    { ...points(others), marker: { color: colour("muted"), opacity: 0.3, size: 5 } },
    {
      ...points(winners),
      mode: axis.numbers.includes(null) ? "markers" : "lines+markers",
      line: { color: colour("accent"), width: 2 },
      marker: {
        color: colour("accent"),
        size: winners.length > 30 ? 4 : 8,
        symbol: winners.map((config) => (isFinished(config) ? "circle" : "circle-open")),
      },
      error_y: {
        array: stds,
        arrayminus: below,
        color: colour("accent"),
        thickness: 1,
        width: winners.length > 30 ? 0 : 3,
      },
    },
    {
      ...points(lost),
      y: lost.map(() => extent(result.mean)[result.sign > 0 ? 1 : 0]),
      marker: { symbol: "x-thin", size: 8, line: { color: colour("alert"), width: 2 } },
    },
  ];
  draw(target, traces, {
    xaxis: { ...x.layout, showgrid: false },
    yaxis: valueAxis(result.name, result.mean, log),
  });
}

function drawBudget() {
  const { samples, best } = data.budget;
  const trace = {
    x: samples,
    y: best,
    hovertext: best.map((value, index) => `${format(value)} after ${samples[index]} samples`),
    mode: "lines+markers",
    line: { shape: "hv", color: colour("accent"), width: 2 },
  };
  draw($("budget"), [trace], {
    xaxis: { title: { text: "samples" }, rangemode: "tozero" },
    yaxis: valueAxis(data.results[0].name, best, wantsLog(best)),
  });
}
