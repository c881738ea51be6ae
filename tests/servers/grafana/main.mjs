// Runs Grafana's own escaping and field formatting. Usage: node bundle.cjs FUNCTION ARGUMENTS_AS_JSON
import { applyFieldOverrides, createTheme, formattedValueToString, standardFieldConfigEditorRegistry, toDataFrame } from "@grafana/data";
import { interpolateQueryExpr } from "./node_modules/@grafana/prometheus/dist/esm/escaping.mjs";
import { formatRegistry } from "./node_modules/@grafana/scenes/dist/esm/variables/interpolation/formatRegistry.js";
import { config } from "./runtime.mjs";

// Returns each [value, format] as it is inserted into PromQL. Without a format, the data source escapes it.
function formatVariables(pairs, escapesSpecialCharacters) {
  config.featureToggles.prometheusSpecialCharsInLabelValues = escapesSpecialCharacters;
  return pairs.map(([value, format]) =>
    format ? formatRegistry.get(format).formatter(value, []) : interpolateQueryExpr(value, {}),
  );
}

// Returns, by column, the text that a panel with this fieldConfig shows for each value.
function displayColumns(fieldConfig, columns) {
  const unit = { id: "unit", path: "unit", process: (value) => value, shouldApply: () => true };
  standardFieldConfigEditorRegistry.setInit(() => [unit]);
  const fields = Object.entries(columns).map(([name, values]) => ({
    name,
    values,
    type: typeof values[0],
  }));
  const [frame] = applyFieldOverrides({
    data: [toDataFrame({ fields })],
    fieldConfig,
    replaceVariables: (text) => text,
    theme: createTheme(),
  });
  const display = (field) => field.values.map((value) => formattedValueToString(field.display(value)));
  return Object.fromEntries(frame.fields.map((field) => [field.name, display(field)]));
}

const [name, encodedArguments] = process.argv.slice(2);
console.log(JSON.stringify({ formatVariables, displayColumns }[name](...JSON.parse(encodedArguments))));
process.exit(0);
