// A page follows the cluster, through a restart of the gateway, and says when it cannot.

import assert from "node:assert/strict";
import { ask, finish, open, PHONE, shows, visit } from "./harness.js";

const page = await open({ ...PHONE, viewport: { width: 390, height: 300 } });
await visit(page, "/builds");
await shows(page, "Muster has no builds here");
await page.evaluate(() => Object.assign(window, { wasNeverReloaded: true }));
await page.getByLabel("Name starts with").fill("half a wo");

await ask("start builds");
await shows(page, "first-0", "first-7");
const row = page.getByRole("row", { name: "first-5" });
await row.evaluate((element) => element.scrollIntoView());
const top = (await row.boundingBox()).y;

await ask("kill the gateway");
await shows(page, "Muster cannot be reached. This page is from", "first-5");
await ask("start a build, and then the gateway");
await shows(page, "second");
assert.equal(await page.locator("#connection").textContent(), "");
assert.ok(Math.abs((await row.boundingBox()).y - top) < 2, "the row that was being read has moved");
assert.equal(await page.getByLabel("Name starts with").inputValue(), "half a wo");
assert.ok(await page.evaluate(() => window.wasNeverReloaded));

await ask("kill the kube-watcher");
await shows(page, "This page may be out of date");
await ask("kill the build-tracker");
await visit(page, "/builds", 503);
await shows(page, "Muster cannot be reached", "The build-tracker does not answer");
await ask("start both");
await shows(page, "second");
await finish();
