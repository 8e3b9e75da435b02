// Turns a query into a test of a config, or says what is wrong with it.

class QueryError extends Error {}

const OPERATORS = {
  "<": (side) => side < 0,
  "<=": (side) => side <= 0,
  ">": (side) => side > 0,
  ">=": (side) => side >= 0,
};
const TERM = /("[^"]*"|[^\s<>=!"]+)(?:\s*([<>=!]+)\s*("[^"]*"|[^\s"]*))?|\S+/g;
const unquoted = (text) => text.replace(/^"(.*)"$/, "$1");
const lower = (text) => text.toLowerCase();
const listed = (names) => names.slice(0, 12).join(", ") + (names.length > 12 ? ", …" : ".");

// Words for what a config may be beside its status.
const STATES = new Map([
  ["tied", (config) => config === data.leader || tied.has(config)],
  ["diverged", (config) => data.diverged[config] > 0],
]);

function parseQuery(query) {
  // A space beside a comma is inside a list of values.
  query = query.replace(/("[^"]*")|\s*,\s*/g, (_, quoted) => quoted ?? ",");
  const tests = [...query.matchAll(TERM)].map(([term, name, operator, wanted]) =>
    operator ? comparison(unquoted(name), operator, unquoted(wanted)) : search(unquoted(term)),
  );
  return (config) => tests.every((passes) => passes(config));
}

// Text to find in any setting or status.
function search(text) {
  if (STATES.has(lower(text))) return STATES.get(lower(text));
  const tests = columns
    .filter(({ labels }) => labels)
    .map(({ labels, at }) => {
      const found = labels.map((label) => lower(label).includes(lower(text)));
      return (config) => found[at(config)];
    });
  const passes = (config) => tests.some((test) => test(config));
  if (configs.some(passes)) return passes;
  const column = columns.find(({ name }) => lower(name).startsWith(lower(text)));
  const example = column ? ` To compare, write ${column.name}=${column.text(0)}.` : "";
  throw new QueryError(`No setting or status contains “${text}”.${example}`);
}

function comparison(name, operator, wanted) {
  const column =
    columns.find((each) => each.name === name) ??
    columns.find((each) => lower(each.name) === lower(name));
  if (!column) {
    const names = listed(columns.map((each) => each.name));
    throw new QueryError(`There is no column “${name}”. The columns are ${names}`);
  }
  if (!["=", "==", "!=", ...Object.keys(OPERATORS)].includes(operator))
    throw new QueryError(`“${operator}” is no comparison. Use =, !=, <, <=, > or >=.`);
  if (!wanted) return () => true; // still being typed
  if (!OPERATORS[operator]) {
    const equals = equality(column, wanted);
    return (config) => equals(config) === (operator !== "!=");
  }
  if (!column.number) throw new QueryError(`${column.name} holds no numbers. Use = or !=.`);
  const side = sideOf(column, wanted);
  return (config) => OPERATORS[operator](side(config));
}

// -1, 0 or 1 for a config below, at or above a number, and NaN for one that has none.
function sideOf(column, wanted) {
  const bound = Number(wanted);
  if (Number.isNaN(bound)) throw new QueryError(`“${wanted}” is not a number.`);
  // An accuracy of 19/20 must equal 0.95, though it was computed in float32.
  const slack = column.result ? Math.abs(bound) * 10 ** -(data.digits + 2) : 0;
  return (config) => {
    const gap = (column.number(config) ?? NaN) - bound;
    return Math.abs(gap) <= slack ? 0 : Math.sign(gap);
  };
}

// One value, or any of several with commas between them.
function equality(column, wanted) {
  const isLabel = column.labels?.some((label) => lower(label) === lower(wanted));
  const values = isLabel ? [wanted] : wanted.split(/,(?![^[]*\])/).filter(Boolean);
  const tests = values.map((value) => {
    if (column.name === "status" && STATES.has(lower(value))) return STATES.get(lower(value));
    const side = column.number && !Number.isNaN(Number(value)) && sideOf(column, value);
    const equals = (config) =>
      (side && side(config) === 0) || lower(column.text(config)) === lower(value);
    if (column.labels ? configs.some(equals) : side || configs.some(equals)) return equals;
    if (!column.labels) throw new QueryError(`“${value}” is not a number.`);
    const held = listed(firstOfEach(configs, column.at).map(column.text).filter(Boolean));
    throw new QueryError(`No config has ${column.name}=${value}. Its values are ${held}`);
  });
  return (config) => tests.some((equals) => equals(config));
}
