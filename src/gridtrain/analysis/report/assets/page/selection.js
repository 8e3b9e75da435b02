// What the toolbar has chosen, which every chart follows: a result, what is best in it, a filter.

const NO_RESULT = { name: "", sign: 1, missing: "-", values: configs.map(() => null) };
const selection = {
  result: NO_RESULT,
  sign: 1, // +1 if the result is better lower, -1 if higher
  byRank: true, // whether the run's ranking says which config is best
  order: configs, // those that pass the filter, best first
  best: undefined,
};

// Values from different steps cannot be compared. While members train, all values are from
// `data.sharedStep`. If they have all failed or stopped instead, the furthest ones count.
const shareTrained = (config) => data.leastStep[config] / data.steps[config];
const furthest = data.sharedStep || configs.some(isDone)
  ? null
  : extent(configs.filter((config) => statusOf(config) !== "diverged").map(shareTrained))[1];

const isOnPar = (config) =>
  isDone(config) || (data.sharedStep !== null && statusOf(config) === "pending");

const valueOf = (config) => selection.result.values[config];
const isScored = (config) =>
  valueOf(config) !== null &&
  (selection.result.atRung || isOnPar(config) || shareTrained(config) === furthest);
const isPartial = (config) =>
  isScored(config) && selection.result.counts[config] < data.seeds[config];
const isFiltered = () => selection.order.length < configs.length;
const isAsRanked = () => selection.result === data.results[0];

// Only the first kind has a place on a chart's scale.
const KINDS = ["scored", "no value", "stopped", "unfinished", "diverged"];

function kindOf(config) {
  if (isScored(config)) return "scored";
  const status = statusOf(config);
  return { done: "no value", stopped: status, diverged: status }[status] ?? "unfinished";
}

// [label, sign] for each way to pick the best. Sign 0 keeps the ranking's pick, and is the only way
// for a test metric, which must never choose.
function waysToPick(result) {
  const asRanked = [`as ranked by ${data.results[0].name}`, 0];
  if (result === data.results[0] || result.isTest) return [asRanked];
  const [lowest, highest] = [
    ["its lowest", 1],
    ["its highest", -1],
  ];
  if (!result.sign) return [asRanked, lowest, highest];
  return [result.sign > 0 ? lowest : highest, asRanked];
}

function select(result, pick, passes) {
  Object.assign(selection, { result, sign: pick || result.sign || -1, byRank: !pick });
  const order = configs.filter(passes);
  if (pick) {
    const tiers = configs.map((config) => 2 * KINDS.indexOf(kindOf(config)) + isPartial(config));
    order.sort(
      (a, b) => tiers[a] - tiers[b] || (tiers[a] < 2 ? pick * (valueOf(a) - valueOf(b)) : 0),
    );
  }
  const [first] = order;
  Object.assign(selection, { order, best: order.length && isScored(first) ? first : undefined });
}

// [low, high] around a config's value, as `result.spread` describes it, or null.
function spreadOf(config, { values, std, low, high } = selection.result) {
  if (low?.[config] != null) return [low[config], high[config]];
  return std?.[config] == null
    ? null
    : [values[config] - std[config], values[config] + std[config]];
}

function spreadText(config, { std, low, high }, show = format) {
  if (low?.[config] != null) return ` (${show(low[config])} to ${show(high[config])})`;
  return std?.[config] == null ? "" : ` ± ${show(std[config], 2)}`;
}

// The lines of a config's hover.
function describe(config) {
  const { result } = selection;
  const known = valueOf(config) !== null;
  let value = known ? format(valueOf(config)) + spreadText(config, result) : "-";
  if (!known && isDone(config)) value = result.missing;
  if (known && data.sharedStep && isOnPar(config)) value += ` at step ${whole(data.sharedStep)}`;
  else if (known && !isDone(config) && !result.atRung) value += ` at step ${stepOf(config)}`;
  const lines = [`#${config + 1} ${result.name} ${value}`];
  lines.push(...data.axes.map((axis) => `${axis.name} = ${labelOf(axis, config)}`));
  if (isPartial(config))
    lines.push(`from ${result.counts[config]} of ${replicates(data.seeds[config])}`);
  return [...lines, ...shortfallsOf(config)];
}

// What a reader of any chart of the result must know, whether on the page or in a saved file.
function selectionNote() {
  const { result, byRank, order } = selection;
  const ranked = data.results[0]?.name;
  const firstRung = data.results.find(({ atRung }) => atRung);
  const chooser = result.isTest ? ", as test data never chooses" : "";
  return sentences(
    !isAsRanked() &&
      data.results.length > 0 &&
      (byRank
        ? `The charts show ${result.name} for the configs that are best by ${ranked}${chooser}.`
        : `Best means the ${selection.sign > 0 ? "lowest" : "highest"} ${result.name}. ` +
          `Ranks and the verdict are by ${ranked}.`),
    isAsRanked() &&
      firstRung &&
      `To compare the configs that the search stopped, choose ${firstRung.name}.`,
    result.atRung && "It compares all the configs that reached that step, as they stood there.",
    result.definedBy?.length &&
      `${result.name} is measured differently at each value of ${result.definedBy.join(", ")}.`,
    isFiltered() &&
      `${whole(order.length)} of ${count(configs.length, "config")} pass the filter ` +
        `“${$("filter").value.trim()}”.`,
    data.sharedStep &&
      !result.atRung &&
      `Results are at step ${whole(data.sharedStep)}, which all that began have reached.`,
    furthest > 0 &&
      !result.atRung &&
      "No config has finished, so the charts compare only those that got furthest.",
  );
}
