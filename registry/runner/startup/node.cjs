// Preloaded into an isolated step's Node, so that a package's name finds only what is locked.
"use strict";
const fs = require("fs");
const Module = require("module");
const path = require("path");
const { pathToFileURL } = require("url");
const { isMainThread } = require("worker_threads");
const { isOurs, modules, resolveSync, stepFolder } = require("./node-hooks.cjs");

function mainScript() {
  const evaluates = process.execArgv.some((word) => /^(-e|-p|-pe|--eval|--print)(=|$)/.test(word));
  if (evaluates || !process.argv[1] || process.argv[1] === "-") return null;
  try {
    return fs.realpathSync(process.argv[1]);
  } catch {
    return path.resolve(process.argv[1]);
  }
}

// Another program of the machine, such as npm, keeps its own packages.
const script = mainScript();
if (script === null || isOurs(script)) {
  const lookUp = Module._nodeModulePaths;
  Module._nodeModulePaths = (from) => lookUp(isOurs(from) ? from : stepFolder).filter(isOurs);

  // Hooks for ES modules take time to start, so they are used only where there is a way out.
  const above = modules.flatMap((folder) => lookUp(path.dirname(folder)).slice(1));
  if (script === null || above.some((folder) => fs.existsSync(folder))) {
    if (Module.registerHooks) Module.registerHooks({ resolve: resolveSync });
    else if (!Module.register) throw new Error("A step with locked packages needs Node 20.6 or later.");
    else if (isMainThread) Module.register(pathToFileURL(require.resolve("./node-hooks.cjs")));
  }
}
