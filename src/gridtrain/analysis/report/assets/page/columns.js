// What the table shows of a config, and what the filter can ask about.

const tied = new Set(data.tied);

// With trailing zeros, which keep a column in line.
const aligned = (value, digits = data.digits) =>
  value % 1 && Math.abs(value) >= 1e-4 && Math.abs(value) < 10 ** (digits - 1)
    ? value.toPrecision(digits)
    : format(value, digits);

// A column of numbers has `number`. One of a few values has `labels`, and `at` for a config's.
const counted = (name, number, more) => ({
  name,
  number,
  text: (config) => whole(number(config)),
  ...more,
});
const labelled = (name, labels, at, more) => ({
  name,
  labels,
  at: (config) => at[config],
  text: (config) => labels[at[config]],
  ...more,
});

function axisColumn(axis) {
  const short = shorten(axis.labels, 32);
  return labelled(axis.name, axis.labels, axis.at, {
    short: (config) => short[axis.at[config]],
    number: axis.numbers.some((value) => value !== null)
      ? (config) => axis.numbers[axis.at[config]]
      : undefined,
  });
}

function resultColumn(result) {
  const { name, values, missing } = result;
  return {
    name,
    result,
    number: (config) => values[config],
    text: (config) => {
      if (values[config] === null) return isDone(config) ? missing : "-";
      return isOnPar(config) || result.atRung
        ? aligned(values[config])
        : `(${aligned(values[config])})`;
    },
    aside: (config) => spreadText(config, result, aligned),
  };
}

const columns = (() => {
  const before = [
    counted("rank", (config) => config + 1),
    labelled("status", data.statuses, data.status, {
      aside: (config) => (tied.has(config) ? " tied" : ""),
    }),
  ];
  if (data.stoppedBy.some(Boolean))
    before.push(labelled("stopped_by", data.stoppers, data.stoppedBy));
  if (configs.some((config) => shareTrained(config) < 1))
    before.push(
      counted("step", (config) => data.leastStep[config], {
        text: stepOf,
        aside: (config) => ` of ${whole(data.steps[config])}`,
      }),
    );
  const after = [
    counted(`${data.replicate}s`, (config) => data.seeds[config]),
    counted("diverged", (config) => data.diverged[config], {
      aside: (config) => (data.diverged[config] ? ` of ${replicates(data.seeds[config])}` : ""),
    }),
  ];
  // As in the CSV files, a user's name gives way to a fixed column.
  const taken = new Set([...before, ...after].map(({ name }) => name));
  const renamed = (prefix) => (column) =>
    taken.has(column.name) ? { ...column, name: `${prefix}.${column.name}` } : column;
  return [
    ...before,
    ...data.axes.map(axisColumn).map(renamed("axis")),
    ...data.results.map(resultColumn).map(renamed("metric")),
    ...after,
  ];
})();
