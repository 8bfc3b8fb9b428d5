// Text from the cluster and from the address stays text.

import assert from "node:assert/strict";
import { base, crawl, finish, open, routeOf } from "./harness.js";

const hostile = process.env.HOSTILE;
const page = await open();

async function assertHarmless() {
  const injected = page.locator(".injected, [onerror], [onmouseover], [style], body script, a[href^='javascript' i]");
  assert.equal(await injected.count(), 0, page.url());
}

const showingIt = new Set();
const check = async (path) => {
  await assertHarmless();
  if ((await page.locator("main").textContent()).includes(hostile)) showingIt.add(routeOf(path));
};
await crawl(page, ["/"], (path) => path, check);
const kinds = ["builds", "pools", "rollouts", "workers", "machines", "fleets"];
const wanted = ["/", "/timeline", "/machines", "/builds/UID/log", ...kinds.map((kind) => `/${kind}/UID`)];
assert.deepEqual(
  wanted.filter((route) => !showingIt.has(route)),
  [],
);

const text = encodeURIComponent(hostile);
const paths = [
  `/${text}`,
  `/builds/${text}`,
  `/series/${text}/${text}`,
  `/series/default/${text}`,
  `/search?q=${text}`,
];
for (const name of ["namespace", "cluster", "name", "series", "labels", "filter", "since", "page_token", text]) {
  paths.push(`/builds?${name}=${text}`);
}
for (const name of ["node", "group", "until"]) paths.push(`/timeline?${name}=${text}`);
for (const path of paths) {
  const response = await page.goto(base + path);
  assert.ok(response.status() < 500, path);
  await assertHarmless();
}
await finish();
