// The configs that pass the filter, sortable. Only a page of rows is in the document at a time.

const PAGE = 100;
const sorting = { column: null, descending: false, rows: PAGE };

function setUpTable() {
  const heading = (column) => {
    const onclick = () => {
      sorting.descending = sorting.column === column && !sorting.descending;
      sorting.column = column;
      drawTable();
    };
    const button = element("button", { type: "button" }, column.name);
    return element("th", { scope: "col", onclick }, button);
  };
  const ticks = element("th", { scope: "col" }, showsCurves ? "plot" : "");
  $("table").tHead.append(element("tr", {}, ticks, ...columns.map(heading)));
  $("more").onclick = () => {
    sorting.rows += 5 * PAGE;
    drawTable();
  };
}

function sortedRows() {
  const { column, descending } = sorting;
  if (!column) return selection.order;
  const order = column.at ?? column.number;
  const isEarly = (config) => Boolean(column.result && !column.result.atRung && !isOnPar(config));
  return [...selection.order].sort((first, second) => {
    const [a, b] = [order(first), order(second)];
    // In either direction, values from before the end of training come late, and no value last.
    const late = (a === null) - (b === null) || isEarly(first) - isEarly(second);
    return late || (descending ? b - a : a - b);
  });
}

function drawTable() {
  const rows = sortedRows();
  const shown = rows.slice(0, sorting.rows);
  $("table").tBodies[0].replaceChildren(...shown.map(tableRow));
  columns.forEach((column, index) => {
    const direction = sorting.descending ? "descending" : "ascending";
    $("table").tHead.rows[0].cells[index + 1].ariaSort =
      column === sorting.column ? direction : null;
  });
  const spread = data.results[0]?.spread;
  $("more").hidden = rows.length <= sorting.rows;
  $("table-note").textContent = sentences(
    rows.length
      ? `${whole(shown.length)} of ${count(rows.length, "config")}.`
      : `None of the ${count(configs.length, "config")} passes the filter.`,
    isRepeated &&
      `Results are the ${data.aggregate} over ${data.replicate}s${spread ? `, with ${spread}` : ""}.`,
    data.results.some(({ atRung }) => atRung) &&
      "A name that ends in @ and a step is the result then.",
    shown.some((config) => !isOnPar(config) && data.results[0]?.values[config] != null) &&
      "Values in brackets are from before the end of training.",
    tied.size &&
      `Rows marked tied ${data.comparison ? "are the best of a compared value, and " : ""}` +
        `cannot be told apart from rank ${data.leader + 1}.`,
    tied.size &&
      armConfigs.length > 0 &&
      armConfigs.length < configs.length &&
      "A value's other configs are not marked, however close they are.",
    data.schedule &&
      `A row holds the winner of each ${data.replicate}'s population, ` +
        `whose ${data.schedule.keys.join(" and ")} followed a schedule.`,
    data.leftOut && `It leaves out ${count(data.leftOut, "result")}, which summary.csv has.`,
    showsCurves &&
      curveIndex.size < configs.length &&
      `Curves are kept for ${count(curveIndex.size, "config")}.`,
  );
}

function tableRow(config) {
  const cell = ({ text, short = text, aside }) =>
    element(
      "td",
      { title: text(config) },
      short(config),
      element("small", {}, aside?.(config) ?? ""),
    );
  const tick = element("input", {
    type: "checkbox",
    checked: plotted.has(config),
    disabled: !hasCurve(config),
    hidden: !showsCurves,
    ariaLabel: `Plot config ${config + 1}`,
    onchange: () => togglePlotted(config),
  });
  let className = tied.has(config) && selection.byRank ? "tied" : "";
  if (!isDone(config)) className = "unfinished";
  else if (config === selection.best) className = "best";
  const row = element("tr", { className }, element("td", {}, tick), ...columns.map(cell));
  row.cells[2].title = shortfallsOf(config).join("; ");
  return row;
}
