import { spawnSync } from 'node:child_process';
import { chromium } from 'playwright-core';
import t from 'tap';
import { Board } from '../../agent/serve/board.ts';
import { buildApp } from '../../agent/serve/routes.ts';
import { problem, reportOf, startAgent } from '../lab/agent.ts';
import { eventually } from '../lab/namespace.ts';

t.setTimeout(300_000);
const executablePath = spawnSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).stdout.trim();

t.test('the page, in Chromium', { skip: !executablePath && 'needs chromium', timeout: 300_000 }, async (t) => {
  const browser = await chromium.launch({
    executablePath,
    args: ['--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
  });
  t.teardown(() => browser.close());
  const page = await browser.newPage();
  const [requests, complaints] = [[], []];
  page.on('request', (request) => requests.push(request.url()));
  page.on('console', (message) => complaints.push(message.text()));

  await t.test(
    'shows the finding, its path and commands to copy, light and dark, and loads nothing else',
    async (t) => {
      const { url } = await startAgent(t, ['--from', 'examples/firewall-reject.json.gz']);
      const [finding] = await eventually(
        'a report',
        async () => (await (await fetch(`${url}/findings`)).json()).findings,
      );
      const response = await page.goto(url);
      t.match(response.headers()['content-security-policy'], /^default-src 'none'; style-src 'sha256-/);
      t.match(await page.textContent('h1'), /critical/);
      t.match(await page.textContent('section h2'), finding.summary);
      t.equal(await page.locator('section ol').first().locator('li').count(), finding.path.length);
      await page.click('pre.commands');
      t.equal((await page.evaluate(() => getSelection().toString())).trim(), finding.remedy.commands.join('\n'));

      for (const [colorScheme, background] of [
        ['light', 'rgb(255, 255, 255)'],
        ['dark', 'rgb(15, 19, 24)'],
      ]) {
        await page.emulateMedia({ colorScheme });
        t.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), background);
      }
      t.same([requests, complaints], [[`${url}/`], []]);
      await page.click('text=firewall.blocked-flow');
      t.equal(await page.textContent('h1'), 'firewall.blocked-flow');
    },
  );

  await t.test('shows text from the host as text', async (t) => {
    const evil = `"'></pre></title><img src=x><script>document.title='run'</script>`;
    const steps = [{ source: evil, text: evil }];
    const remedy = { text: evil, commands: [evil], persist: [evil], undo: [evil] };
    const results = {
      'a.x': [problem(evil, 'critical', { impact: [evil], evidence: steps, path: steps, remedy })],
      'b.y': { undecided: evil },
    };
    const board = new Board(30);
    board.post({ report: reportOf(results, { node: evil }), results: [], gauges: [], finishedAt: 0, seconds: 0 });
    const app = buildApp(board, () => undefined);
    t.teardown(() => app.close());
    await page.goto(await app.listen({ host: '127.0.0.1', port: 0 }));
    t.equal(await page.locator('img, script').count(), 0);
    t.equal(await page.title(), `${evil}: critical · nodenet`);
    t.equal(await page.textContent('pre.commands'), evil);
    await page.goto('about:blank');
  });
});
