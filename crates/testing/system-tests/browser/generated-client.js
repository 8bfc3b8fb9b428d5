// Generates a TypeScript client from /openapi.json, and compiles and runs a program that uses it.

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { generateApi } from "swagger-typescript-api";

const { GATEWAY, FOLDER } = process.env;
const PROGRAM = `
import { Api } from "./api.js";
const api = new Api({ baseUrl: "${GATEWAY}" });
const listed = await api.v1.listBuilds({ filter: "name = unit-tests-1" });
const explained = await api.v1.explainBuild(listed.data.builds?.[0]?.uid ?? "");
console.log(explained.data.build?.phase, explained.data.explanation?.summary);
`;

const spec = await (await fetch(`${GATEWAY}/openapi.json`)).json();
await generateApi({ spec, output: FOLDER, fileName: "api.ts", silent: true });
writeFileSync(`${FOLDER}/main.ts`, PROGRAM);
writeFileSync(`${FOLDER}/package.json`, `{"type": "module"}`);
const compiler = `${import.meta.dirname}/../../../../node_modules/.bin/tsc`;
execFileSync(compiler, ["--strict", "--module", "nodenext", "main.ts"], { cwd: FOLDER, stdio: "inherit" });
// The program gets a process of its own. Here it would reuse a connection that the gateway may have closed as idle.
execFileSync(process.execPath, ["main.js"], { cwd: FOLDER, stdio: "inherit" });
