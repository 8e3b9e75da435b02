// Wires the controls, and draws.

function drawResults() {
  drawHeatmap();
  drawProfiles();
  drawParallel(matchingConfigs());
}

function chooseResultScale() {
  const { mean, sign } = chosenResult();
  $("result-log").disabled = !canBeLog(mean);
  $("result-log").checked = sign > 0 && wantsLog(mean);
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  drawResults();
  drawCurves();
}

fillSelect(
  $("result"),
  data.results.map((result) => result.name),
);
if (data.results.length) chooseResultScale();
$("result").parentElement.hidden = $("result-log").parentElement.hidden =
  !data.results.length || !data.axes.length;
$("result-log").onchange = drawResults;
$("result").onchange = () => {
  chooseResultScale();
  drawResults();
};
setUpHeatmap();
setUpProfiles();
setUpCurves();
setUpTable();
drawTable();

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
$("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
setTheme(prefersDark.matches);
document.body.dataset.ready = "true";
