// @ts-check
// Each process's CPU time, from /proc, and a way to hold one to a share of a core.
import { readFileSync } from 'node:fs';
import { withDatabase } from './data.mjs';

const MICROSECONDS_PER_TICK = 10_000;
const [USER, SYSTEM, CHILDREN_USER, CHILDREN_SYSTEM] = [11, 12, 13, 14];
/** As in Linux's own quota, time that is not used within this period is lost. */
const PERIOD_MICROSECONDS = 100_000;
const POLL_MS = 2;

/** @param {number} pid @param {number[]} which Its user and system time, or its ended children's. */
export function microseconds(pid, [user, system] = [USER, SYSTEM]) {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return (Number(fields[user]) + Number(fields[system])) * MICROSECONDS_PER_TICK;
}

/** What the commands that this process has run to their end have used. */
export const childrenMicroseconds = () => microseconds(process.pid, [CHILDREN_USER, CHILDREN_SYSTEM]);

/** Of several members, it is the primary's. @param {string} uri @returns {Promise<number>} */
export const mongodPid = (uri) => withDatabase(uri, async (db) => Number((await db.command({ serverStatus: 1 })).pid));

/** Returns how to read the microseconds that each has used. @param {string} uri @param {number} service */
export async function cpuClocks(uri, service) {
  const mongod = await mongodPid(uri);
  return () => /** @type {Record<string, number>} */ ({ service: microseconds(service), mongod: microseconds(mongod) });
}

/** Stops the process whenever it has had more than its share, since a control group needs privileges.
 * @template T @param {number} pid @param {number} share @param {() => Promise<T>} work @returns {Promise<T>} */
export async function heldTo(pid, share, work) {
  let [credit, used, time, isStopped] = [0, microseconds(pid), performance.now(), false];
  const resume = () => process.kill(pid, 'SIGCONT');
  const timer = setInterval(() => {
    const [usedNow, now] = [microseconds(pid), performance.now()];
    credit = Math.min(credit + (now - time) * 1000 * share, PERIOD_MICROSECONDS * share) - (usedNow - used);
    if (isStopped !== credit < 0) process.kill(pid, isStopped ? 'SIGCONT' : 'SIGSTOP');
    [used, time, isStopped] = [usedNow, now, credit < 0];
  }, POLL_MS);
  // A stopped server could not be shut down.
  const interrupt = () => {
    resume();
    process.exit(130);
  };
  process.once('SIGINT', interrupt);
  try {
    return await work();
  } finally {
    clearInterval(timer);
    process.off('SIGINT', interrupt);
    resume();
  }
}
