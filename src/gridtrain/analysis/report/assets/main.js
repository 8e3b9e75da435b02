// Wires the toolbar, and draws.

const TYPING_MILLISECONDS = 200;
const chosenResult = () => data.results[$("result").selectedIndex] ?? NO_RESULT;

// A query with a mistake filters nothing.
function readFilter() {
  let [passes, mistake] = [() => true, ""];
  try {
    passes = parseQuery($("filter").value);
  } catch (error) {
    if (!(error instanceof QueryError)) throw error;
    mistake = `${error.message} The filter is off until this is mended.`;
  }
  $("filter-error").textContent = mistake;
  $("filter").ariaInvalid = String(Boolean(mistake));
  return passes;
}

function readToolbar() {
  const result = chosenResult();
  const pick = result === NO_RESULT ? 0 : waysToPick(result)[$("pick").selectedIndex][1];
  select(result, pick, readFilter());
  $("selection-note").textContent = selectionNote();
  followSelection();
}

function redraw() {
  drawCharts();
  drawTable();
  document.body.ariaBusy = "false";
}

function update() {
  readToolbar();
  redraw();
}

function chooseResult() {
  const result = chosenResult();
  const ways = result === NO_RESULT ? [] : waysToPick(result);
  fillSelect(
    $("pick"),
    ways.map(([label]) => label),
  );
  $("pick").parentElement.hidden = ways.length < 2;
  sorting.column = null;
  readToolbar();
  const scores = configs.filter(isScored).map(valueOf);
  $("result-log").disabled = !(extent(scores)[0] > 0);
  $("result-log").checked = result.sign > 0 && wantsLog(scores);
  chooseCurveMetric(result.metric);
  redraw();
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  drawCharts();
}

fillSelect(
  $("result"),
  data.results.map((result) => result.name),
);
$("result").parentElement.hidden = $("result-log").parentElement.hidden = !data.results.length;
$("result").onchange = chooseResult;
$("pick").onchange = update;
$("result-log").onchange = drawCharts;

let typing;
$("filter").oninput = () => {
  document.body.ariaBusy = "true";
  sorting.rows = PAGE;
  clearTimeout(typing);
  typing = setTimeout(update, TYPING_MILLISECONDS);
};

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
$("theme").onclick = () => setTheme(!isDark());

setUpComparison();
setUpRates();
setUpSchedule();
setUpHeatmap();
setUpCurves();
setUpProfiles();
setUpBudget();
setUpParallel();
setUpTable();
chooseResult();
setUpMemory();
