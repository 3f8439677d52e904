// Starts this service or the baseline, and puts wrk's load on it.
import { execFile, execFileSync, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { openSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { checkStored, emptyRedis } from './data.mjs';
import { countOf } from './statistics.mjs';

const { SERVICE, RUN_DIR, PORT } = process.env;
export const BASE_URL = `http://127.0.0.1:${PORT}`;
export const here = (/** @type {string} */ path) => fileURLToPath(new URL(path, import.meta.url));

// Started in the run's folder, where there is no .env to change the defaults.
export const production = { cwd: RUN_DIR, env: { ...process.env, NODE_ENV: 'production', SHUTDOWN_DELAY_MS: '0', JWT_SECRET: randomBytes(32).toString('hex') } };
/** @param {string} user @param {string} role */
export const tokenFor = (user, role) => execFileSync(SERVICE, ['token', '--role', role, '--user', user, '--expires-in', '1d'], production).toString().trim();
export const token = tokenFor('operator', 'admin');

export const OURS = { name: 'escrow-release', command: [SERVICE], isAudited: true };
const { OTHER_BUILD, BASELINE } = process.env;
export const OTHER_BUILDS = OTHER_BUILD ? OTHER_BUILD.split(':').map((path) => ({ name: basename(path), command: [path], isAudited: true })) : [];
export const BUILDS = [OURS, ...OTHER_BUILDS];
export const BASELINES = BASELINE === '0' ? [] : [{ name: 'baseline', command: [process.execPath, here('../baseline/server.js')], isAudited: false }];

/** @typedef {{kind?: string, connections: number, seconds: number, first: number, count: number, mayShed?: boolean, mayFail?: boolean}} Load */

/** Runs `work` against a fresh process, then checks every 200 against the database.
 * @param {typeof OURS} contender @param {Record<string, string>} env @param {(server: any) => Promise<any>} work */
export async function withServer({ command: [program, ...args], isAudited }, env, work) {
  await emptyRedis();
  const log = openSync(`${RUN_DIR}/service-${env.PORT ?? PORT}.log`, 'w');
  const child = spawn(program, args, { ...production, env: { ...production.env, ...env }, stdio: ['ignore', log, 'inherit'] });
  const exited = once(child, 'exit');
  const megabytes = (field) => readFileSync(`/proc/${child.pid}/status`, 'utf8').match(`${field}:\\s*(\\d+)`)[1] * 1024 / 1e6;
  const [answered, port] = [[], env.PORT ?? PORT];
  try {
    await healthy(child, port);
    const result = await work({
      load: (/** @type {Load} */ load) => wrk(load, port, answered),
      pid: child.pid,
      peakMegabytes: () => megabytes('VmHWM'),
      megabytes: () => megabytes('VmRSS'),
    });
    await checkStored(env.MONGODB_URI, answered.flat(), isAudited);
    return result;
  } finally {
    child.kill();
    await exited;
  }
}

async function healthy(child, port) {
  for (let tries = 0; tries < 3000 && child.exitCode === null; tries++) {
    if (await fetch(`http://127.0.0.1:${port}/health`).then((reply) => reply.ok, () => false)) return;
    await sleep(100);
  }
  throw new Error('the server did not start');
}

/** @param {Load} load @param {string} port @param {string[][]} answered */
async function wrk({ kind = 'release', connections, seconds, first, count, mayShed = false, mayFail = false }, port, answered) {
  const idFile = `${RUN_DIR}/answered-${port}`;
  const { stdout } = await promisify(execFile)('wrk', [
    '-t1', `-c${connections}`, `-d${seconds}s`, '--timeout', '10s', '-H', `Authorization: Bearer ${token}`,
    '-s', here('requests.lua'), `http://127.0.0.1:${port}`, '--', kind, first, count, idFile,
  ]);
  const run = JSON.parse(stdout.trim().split('\n').at(-1));
  run.statuses = Object.fromEntries(Object.entries(run.latencies).map(([status, times]) => [status, countOf([times])]));
  const ids = readFileSync(idFile, 'utf8').split('\n').filter(Boolean);
  const success = kind === 'fund' ? '201' : '200';
  const isExpected = (status) => status === success || (mayShed && status === '503') || (mayFail && status === '500');
  if (!Object.keys(run.statuses).every(isExpected) || run.socketErrors > 0) {
    throw new Error(`unexpected replies (404s mean that the seeded escrows ran out): ${JSON.stringify(run)}`);
  }
  if (kind === 'release' && ids.length !== (run.statuses[200] ?? 0)) throw new Error('some 200s were not noted');
  answered.push(ids);
  return { ...run, perSecond: (run.statuses[success] ?? 0) / run.seconds };
}
