// Under population-based training: the values that each winner's weights trained with.

function setUpSchedule() {
  data.schedule?.keys.forEach((_, index) => {
    const target = element("div", { id: `schedule-${index}`, className: "chart short" });
    $("schedule").append(target);
    addChart(target, () => scheduleFigure(index));
  });
}

// Which member held a winner's weights at a point of its line, and whose they were before.
function holderOf({ members }, point) {
  const at = Math.min(point, members.length - 1);
  return `member ${members[at]}${at ? `, copied from ${members[at - 1]}` : ""}`;
}

// The last members that a winner's weights passed through.
function descentOf({ members, steps }) {
  const named = members.map((member, i) => `${member} from step ${whole(steps[i])}`);
  const shown = named.length > 4 ? ["…", ...named.slice(-4)] : named;
  return `The first winner's weights were in ${shown.join(", then ")}.`;
}

// It shows the configs that the learning curves show, in the same colours.
function scheduleFigure(index) {
  const { keys, winners, tried } = data.schedule;
  const shown = winners.filter(({ config }) => plotted.has(config));
  const leaders = firstOfEach(shown, ({ config }) => config);
  const nameOf = ({ config, name }) =>
    `the winner of ${sentences(titleOf(config), name) || "the population"}`;
  const lines = [...shown].reverse().map((winner) => {
    const [steps, values] = [[...winner.steps, winner.end], [...winner.values[index]]];
    values.push(values.at(-1));
    const isLeader = leaders.includes(winner);
    return {
      x: steps,
      y: values,
      mode: "lines",
      line: {
        shape: "hv",
        color: curveColour(winner.config),
        width: isLeader ? 2.5 : 1,
      },
      opacity: isLeader ? 1 : 0.6,
      describe: ({ x, y, pointNumber }) => [
        `${keys[index]} = ${format(y, 4)}`,
        `${x < winner.end ? "from" : "until"} step ${whole(x)}`,
        holderOf(winner, pointNumber),
        nameOf(winner),
      ],
    };
  });
  const dots = shown.includes(winners[0]) ? tried : { steps: [], values: keys.map(() => []) };
  const faint = { color: colour("muted"), opacity: 0.3, size: 4 };
  const values = [...dots.values[index], ...lines.flatMap(({ y }) => y)];
  const grey = (shape, text) => ({ shape, color: colour("muted"), text });
  return {
    traces: [{ x: dots.steps, y: dots.values[index], mode: "markers", marker: faint }, ...lines],
    layout: {
      xaxis: { title: { text: "step" } },
      yaxis: valueAxis(keys[index], values, wantsLog(values)),
    },
    key: [
      ...leaders.map((winner) => ({
        shape: "line",
        color: curveColour(winner.config),
        text: nameOf(winner),
      })),
      shown.length > leaders.length && grey("thin", `the winners on other ${data.replicate}s`),
      dots.steps.length && grey("disc", "values tried in the best winner's population"),
    ].filter(Boolean),
    note: sentences(
      "A line follows the winner's weights back through each member that it was copied from.",
      shown.length && descentOf(shown[0]),
      `Winners are by ${data.results[0]?.name ?? "the ranking"}, and schedule.csv has every change.`,
    ),
    ignoresToolbar: true,
  };
}
