import Fastify, { type FastifyInstance, type FastifyReply } from 'fastify';
import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { BadInput } from '../../probes/errors.ts';
import { severities } from '../../probes/finding.ts';
import { checks } from '../../probes/registry.ts';
import { duration } from '../flags.ts';
import { checkPage, contentSecurityPolicy, reportPage } from '../render/page.ts';
import type { Report } from '../report.ts';
import { selection } from '../selection.ts';
import { toJson } from '../terminal.ts';
import type { Board } from './board.ts';
import { HEALTH_ROUTES } from './gate.ts';
import { metricsType } from './metrics.ts';

/** A check's page is the manual's and says nothing of this node. Alerts link to it, and a browser sends no token. */
const openRoutes = [...HEALTH_ROUTES, '/checks/:id'];
const NOT_READY = 'the first cycle has not finished yet';
const HTML = 'text/html; charset=utf-8';

type Query = Partial<Record<string, string | string[]>>;

const digest = (text: string): Buffer => createHash('sha256').update(text).digest();

/** The API server's pod proxy strips Authorization, hence the second header. */
function carries(headers: IncomingHttpHeaders, token: string): boolean {
  const offers = [/^bearer +(.+)/i.exec(headers.authorization ?? '')?.[1], headers['x-nodenet-token']];
  return offers.some((offer) => typeof offer === 'string' && timingSafeEqual(digest(offer), digest(token)));
}

/** Filters narrow the lists. The status stays that of the whole node. */
function filtered(report: Report, query: Query): Report {
  const values = (name: string): string[] | undefined => query[name]?.toString().split(',');
  const wantedCheck = selection(values('check'));
  const wantedSeverities = values('severity') ?? [...severities];
  const unknown = wantedSeverities.find((name) => !severities.some((severity) => severity === name));
  if (unknown !== undefined) throw new BadInput(`severity must be one of ${severities.join(', ')}, not "${unknown}"`);
  return {
    ...report,
    findings: report.findings.filter(
      ({ check, severity }) => wantedCheck(check) && wantedSeverities.includes(severity),
    ),
    checks: report.checks.filter(({ id }) => wantedCheck(id)),
  };
}

const json = (reply: FastifyReply, status: number, body: unknown): FastifyReply =>
  reply
    .code(status)
    .type('application/json; charset=utf-8')
    .send(`${toJson(body)}\n`);
const refuse = (reply: FastifyReply, status: number, error: string): FastifyReply => json(reply, status, { error });

/** Stands in for fastify's schema compilers, which take memory whether or not a route has a schema. */
function noCompiler(): never {
  throw new Error('no route has a schema');
}

/** `token` gives the token that is required just now, if any. */
export function buildApp(board: Board, token: () => string | undefined): FastifyInstance {
  const app = Fastify({
    schemaController: { compilersFactory: { buildValidator: noCompiler, buildSerializer: noCompiler } },
  });

  app.addHook('onRequest', (request, reply, done) => {
    reply.headers({
      'cache-control': 'no-store',
      'content-security-policy': contentSecurityPolicy,
      'x-content-type-options': 'nosniff',
    });
    const required = openRoutes.includes(request.routeOptions.url ?? '') ? undefined : token();
    if (!['GET', 'HEAD'].includes(request.method)) {
      refuse(reply.header('allow', 'GET, HEAD'), 405, 'only GET is allowed');
    } else if (required !== undefined && !carries(request.headers, required)) {
      refuse(reply.header('www-authenticate', 'Bearer'), 401, 'send the token as a Bearer token or in X-Nodenet-Token');
    } else done();
  });
  app.setNotFoundHandler((_, reply) =>
    refuse(reply, 404, 'try /, /findings, /history, /settings, /metrics, /healthz or /readyz'),
  );
  app.setErrorHandler((error, _, reply) =>
    error instanceof BadInput ? refuse(reply, 400, error.message) : refuse(reply, 500, 'internal error'),
  );

  app.get('/healthz', (_, reply) => (board.stuck ? refuse(reply, 503, 'cycles have stopped') : reply.send('ok\n')));
  app.get('/readyz', (_, reply) => (board.report ? reply.send('ok\n') : refuse(reply, 503, NOT_READY)));
  app.get('/metrics', async (_, reply) => reply.type(metricsType).send(await board.metrics()));
  app.get<{ Querystring: Query }>('/findings', ({ query }, reply) =>
    board.report ? json(reply, 200, filtered(board.report, query)) : refuse(reply, 503, NOT_READY),
  );
  app.get<{ Querystring: Query }>('/history', ({ query }, reply) => {
    const since = duration.optional().safeParse(query.since);
    if (!since.success) throw new BadInput('since must be a duration from 100ms to 24h, such as 1h');
    const view = board.history.view(since.data);
    return view ? json(reply, 200, view) : refuse(reply, 503, NOT_READY);
  });
  app.get('/settings', (_, reply) =>
    board.history.settings ? json(reply, 200, board.history.settings) : refuse(reply, 503, NOT_READY),
  );
  app.get('/', (_, reply) =>
    board.report
      ? reply.type(HTML).send(reportPage(board.report, board.history.view()))
      : refuse(reply, 503, NOT_READY),
  );
  app.get<{ Params: { id: string } }>('/checks/:id', ({ params }, reply) => {
    const check = checks.find(({ id }) => id === params.id);
    return check ? reply.type(HTML).send(checkPage(check)) : refuse(reply, 404, 'there is no such check');
  });
  return app;
}
