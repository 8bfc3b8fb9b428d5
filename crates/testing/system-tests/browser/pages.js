// Every page, on the demo of `muster dev`.

import assert from "node:assert/strict";
import { assertAccessible, crawl, finish, follow, open, PHONE, routeOf, shows, visit } from "./harness.js";

const page = await open();
const parameter = (name) => new URL(page.url()).searchParams.get(name);

async function openRecord(kind, query) {
  await visit(page, `/${kind}?${query}`);
  await Promise.all([page.waitForEvent("load"), page.locator("[data-item]").first().click()]);
}

async function press(key) {
  await Promise.all([page.waitForEvent("load"), page.keyboard.press(key)]);
}

async function overviewLeadsToTheCause() {
  await visit(page, "/");
  const sizes = await page.evaluate(() => performance.getEntries().map((entry) => entry.transferSize ?? 0));
  const bytes = sizes.reduce((sum, size) => sum + size);
  assert.ok(bytes > 5000 && bytes < 200000, `the first load is ${bytes} bytes`);
  // The demo has about as many problems as the overview shows at first.
  await visit(page, "/?show=all");
  await shows(page, /\d+ problems/, "registry-login", "web:v2-typo", "node-3");

  await openRecord("builds", "name=unit-tests-1");
  await shows(
    page,
    "exited with code 3",
    "Whose fault",
    "basket_total_includes_tax",
    "What to do",
    "Where the time went",
  );
  const time = page.locator("main time[data-local=moment]").first();
  const inTokyo = new Date(Date.parse(await time.getAttribute("datetime")) + 9 * 3600 * 1000);
  assert.ok((await time.textContent()).includes(inTokyo.toISOString().slice(11, 19)));
  assert.match(await time.getAttribute("title"), /UTC/);
  await follow(page, /\blog\b/);
  await shows(page, "Uploading the report", "NPM_TOKEN=[masked]");
  await page.goBack();
  await follow(page, "The whole series");
  await page.getByRole("figure").first().waitFor();

  await openRecord("findings", "name=node-4");
  await shows(page, "3 builds", "package", "upload", "What to do");
  await openRecord("pools", "name=web");
  await shows(page, "web:v2-typo");
  await openRecord("rollouts", "name=web");
  await shows(page, "What changed", "registry.example/web:v1");
  await openRecord("machines", "name=node-4");
  await shows(page, "What ran and failed here", "package");
  await openRecord("fleets", "name=edge");
  await shows(page, "Machines that have not come up", "the quota of 8 vCPUs");
}

async function filtersAreInTheAddressAndBackWorks() {
  await visit(page, "/builds");
  await Promise.all([page.waitForEvent("load"), page.locator("select[name=phase]").selectOption("FAILED")]);
  assert.equal(new URL(page.url()).search, "?phase=FAILED");
  const phases = await page.locator("tbody td:nth-child(2)").allInnerTexts();
  assert.deepEqual([...new Set(phases)], ["Failed"]);
  await page.goBack();
  assert.equal(await page.locator("select[name=phase]").inputValue(), "");
  await follow(page, "Older");
  await shows(page, "Newest");

  await visit(page, "/builds?filter=colour%3Dred");
  await shows(page, "colour", "Fields:");
  await visit(page, "/builds?name=nothing");
  await shows(page, "No builds match");
  await visit(page, "/builds/00000000-0000-0000-0000-000000000000", 404);
  await shows(page, "There is no such record", "pruned");
  await assertAccessible(page);
}

async function theKeyboardSearchesAndGoesThroughAList() {
  await visit(page, "/");
  await page.keyboard.press("/");
  // The pod and its Node have both gone.
  await page.keyboard.type(process.env.GONE_POD);
  await press("Enter");
  await page.keyboard.press("j");
  await press("Enter");
  await shows(page, "spot interruption");
}

async function theTimelineFoldsZoomsAndPans() {
  await visit(page, "/timeline?since=1d");
  const folded = await page.locator(".track").count();
  await follow(page, "Show all");
  assert.ok((await page.locator(".track").count()) > folded);
  await follow(page, "By Node");
  await shows(page, "node-4");

  const box = await page.locator("#chart .track").last().boundingBox();
  await page
    .locator("#chart .track")
    .last()
    .hover({ position: { x: box.width / 4, y: 2 } });
  await page.mouse.down();
  await page.mouse.move(box.x + box.width / 2, 400);
  await Promise.all([page.waitForEvent("load"), page.mouse.up()]);
  const hours = () => Math.round((Date.parse(parameter("until")) - Date.parse(parameter("since"))) / 3600000);
  assert.deepEqual([hours(), parameter("group")], [6, "node"]);
  const since = Date.parse(parameter("since"));
  await press("ArrowLeft");
  assert.equal(Math.round((since - Date.parse(parameter("since"))) / 3600000), 3);
  await press("-");
  assert.equal(hours(), 12);
}

async function everyPageIsAccessible() {
  const phone = await open(PHONE);
  // The crawl visits one build. Only one that has a log links to the page of a log.
  await openRecord("builds", "name=unit-tests-1");
  const starts = ["/", "/search?q=web", new URL(page.url()).pathname];
  const routes = await crawl(page, starts, routeOf, async (path) => {
    await visit(phone, path);
    await assertAccessible(page);
    await assertAccessible(phone);
  });
  const kinds = ["builds", "schedules", "pools", "rollouts", "workers", "machines", "fleets", "findings"];
  const wanted = ["/timeline", "/series/NAME", "/builds/UID/log", ...kinds.map((kind) => `/${kind}/UID`)];
  assert.deepEqual(
    wanted.filter((route) => !routes.includes(route)),
    [],
  );
}

await overviewLeadsToTheCause();
await filtersAreInTheAddressAndBackWorks();
await theKeyboardSearchesAndGoesThroughAList();
await theTimelineFoldsZoomsAndPans();
await everyPageIsAccessible();
await finish();
