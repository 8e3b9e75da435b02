// What the reader has chosen. It is kept in the tab's history, and so outlasts a reload and Back.

const remembered = { controls: {}, ...history.state };
// Ranks change as a run goes on, so a config is known by its settings.
const settingsOf = (config) => JSON.stringify(data.axes.map((axis) => labelOf(axis, config)));

function remember(changes = {}) {
  history.replaceState(Object.assign(remembered, changes), "");
}

function rememberControl({ target }) {
  if (!target.id) return;
  // Menus are put back in the order of their last change, as one may reset another.
  delete remembered.controls[target.id];
  remembered.controls[target.id] = target.type === "checkbox" ? target.checked : target.value;
  remember();
}

function rememberRest() {
  const ticks = [...plotted].map(([config, shade]) => [settingsOf(config), shade]);
  remember({
    ticks: hasTicked ? ticks : null,
    sorting: { ...sorting, column: sorting.column?.name },
    theme: document.documentElement.dataset.theme,
    place: [scrollY, $("table").parentElement.scrollTop],
    focus: document.activeElement.id,
  });
}

function restoreChoices() {
  const { controls, ticks, theme, place, focus } = remembered;
  if (theme) document.documentElement.dataset.theme = theme;
  for (const [id, value] of Object.entries(controls)) {
    const control = $(id);
    if (control.options && ![...control.options].some((each) => each.value === value)) continue;
    control[control.type === "checkbox" ? "checked" : "value"] = value;
    control.onchange?.();
  }
  if (ticks) {
    const byName = new Map(configs.filter(hasCurve).map((config) => [settingsOf(config), config]));
    hasTicked = true;
    plotted.clear();
    for (const [name, shade] of ticks) if (byName.has(name)) plotted.set(byName.get(name), shade);
  }
  if (remembered.sorting) {
    const column = columns.find(({ name }) => name === remembered.sorting.column) ?? null;
    Object.assign(sorting, remembered.sorting, { column });
  }
  update();
  if (focus) $(focus)?.focus({ preventScroll: true });
  if (!place) return;
  scrollTo(0, place[0]);
  $("table").parentElement.scrollTop = place[1];
}

function setUpMemory() {
  if (history.state) restoreChoices();
  document.addEventListener("input", rememberControl);
  // Browsers allow only so many changes of the history in a second.
  let waiting;
  const soon = () => {
    clearTimeout(waiting);
    waiting = setTimeout(rememberRest, 100);
  };
  for (const event of ["input", "click", "scroll", "focusin"]) addEventListener(event, soon, true);
  addEventListener("beforeunload", rememberRest);
}
