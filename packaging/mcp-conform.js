#!/usr/bin/env node
// Starts the program in this platform's package, and ends as it does.
"use strict";

const { spawn } = require("node:child_process");
const { signals } = require("node:os").constants;

const isWindows = process.platform === "win32";
const carrier = `mcp-conform-${process.platform}-${process.arch}`;

/** @param {string} cause */
function giveUp(cause) {
  console.error(`error: ${cause}`);
  process.exit(2);
}

function locate() {
  try {
    return require.resolve(`${carrier}/mcp-conform${isWindows ? ".exe" : ""}`);
  } catch {
    return giveUp(
      carrier in require("./package.json").optionalDependencies
        ? `the package ${carrier}, which holds the program, is not installed. It is an optional ` +
            "dependency: install without --omit=optional, or install it beside mcp-conform."
        : `this package has no program for ${process.platform} on ${process.arch}`,
    );
  }
}

// Handlers run only once this script has, so no signal comes between them and the start.
for (const signal of ["SIGINT", "SIGHUP", isWindows ? "SIGBREAK" : "SIGTERM"]) {
  // A Windows console tells the program itself, and `kill` there would cost it its report.
  process.on(signal, () => isWindows || child.kill(signal));
}
const child = spawn(locate(), process.argv.slice(2), { stdio: "inherit" });
child.on("error", (error) => giveUp(`cannot start the program of ${carrier}: ${error.message}`));
child.on("exit", (code, signal) => process.exit(code ?? 128 + signals[signal]));

// npx starts this through a shell, which may die of a SIGTERM without passing it on.
if (process.env.npm_lifecycle_event && !isWindows) {
  const parent = process.ppid;
  const watch = setInterval(() => {
    if (process.ppid === parent) return;
    clearInterval(watch);
    child.kill("SIGTERM");
  }, 200).unref();
}
