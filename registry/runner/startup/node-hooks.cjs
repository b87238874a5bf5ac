// Resolves an ES module's imports by name within the private copy and its locked packages.
"use strict";
const path = require("path");
const { fileURLToPath, pathToFileURL } = require("url");
const { modules } = require("./packages.json");

const stepFolder = path.join(__dirname, "step");

function isOurs(file) {
  return [__dirname, ...modules].some((folder) => `${file}/`.startsWith(`${folder}/`));
}

function isName(specifier) {
  return !/^([./]|[a-z][a-z0-9+.-]*:)/i.test(specifier);
}

function isOutside(url) {
  return Boolean(url?.startsWith("file:")) && !isOurs(fileURLToPath(url));
}

// Code that is given on the command line counts as part of the step, wherever it is started.
function withinStep(specifier, context) {
  if (!isName(specifier) || !isOutside(context.parentURL)) return context;
  return { ...context, parentURL: pathToFileURL(`${stepFolder}/`).href };
}

function checked(specifier, found) {
  if (!isName(specifier) || !isOutside(found.url)) return found;
  const error = new Error(`Cannot find package '${specifier}' among the step's locked packages`);
  throw Object.assign(error, { code: "ERR_MODULE_NOT_FOUND" });
}

async function resolve(specifier, context, next) {
  return checked(specifier, await next(specifier, withinStep(specifier, context)));
}

function resolveSync(specifier, context, next) {
  return checked(specifier, next(specifier, withinStep(specifier, context)));
}

module.exports = { isOurs, modules, resolve, resolveSync, stepFolder };
