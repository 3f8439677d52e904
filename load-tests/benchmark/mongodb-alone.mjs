// The ceiling: a release's writes straight to MongoDB, with no HTTP, lock or read.
import { randomUUID } from 'node:crypto';
import { ObjectId, deliveryId, escrowId, newHash, withDatabase } from './data.mjs';

const BATCH = 128;
const COMMITTERS = 2;
const EVENT_BYTES = 750;
const DURABLE = { readConcern: { level: 'snapshot' }, writeConcern: { w: 'majority', j: true } };

/** @param {number} first @returns {object[]} */
function commands(first) {
  const now = new Date();
  const releases = Array.from({ length: BATCH }, (_, i) => ({ n: first + i, hash: newHash() }));
  return [
    { update: 'escrows', updates: releases.map(({ n, hash }) => ({
      q: { _id: escrowId(n) },
      u: {
        $set: { status: 'released', releasedAt: now, updatedAt: now, releaseTransactionHash: hash, settledFor: { customers: [`user-${n}`], drivers: [`driver-${n}`] } },
        $inc: { __v: 1 },
        $push: { transactions: { hash, type: 'release', ledger: 12345, recordedAt: now } },
      },
    })) },
    { update: 'deliveries', updates: [{
      q: { _id: { $in: releases.map(({ n }) => deliveryId(n)) } },
      u: { $set: { status: 'completed', updatedAt: now }, $inc: { __v: 1 } },
      multi: true,
    }] },
    { insert: 'escrow_audit', documents: releases.map(({ n, hash }) => ({
      _id: hash, id: new ObjectId(), at: now, action: 'release', outcome: 'success', caller: { userId: 'cli', role: 'service' },
      requestId: randomUUID(), escrowId: escrowId(n), transactionHash: hash, verified: false, lockWaitMs: 0,
    })) },
    { insert: 'escrow_events', documents: [{
      at: now, count: BATCH, events: releases.map(() => ({ id: new ObjectId(), at: now, body: 'x'.repeat(EVENT_BYTES) })),
    }] },
  ];
}

/** Gives `work` a function that releases the next `count` escrows, or a few less.
 * @param {string} uri @param {number} count
 * @param {(round: () => Promise<{perSecond: number}>) => Promise<void>} work */
export const withDirectWriter = (uri, count, work) => withDatabase(uri, (db, client) => {
  let next = 0;
  return work(async () => {
    const batches = Array.from({ length: Math.floor(count / BATCH) }, () => commands(next++ * BATCH)).reverse();
    const [made, began] = [batches.length * BATCH, performance.now()];
    const committer = () => client.withSession(async (session) => {
      for (let batch = batches.pop(); batch; batch = batches.pop()) {
        await session.withTransaction(async () => {
          for (const command of batch) {
            if ((await db.command(command, { session })).n !== (command.documents?.length ?? BATCH)) throw new Error('a direct write fell short');
          }
        }, DURABLE);
      }
    });
    await Promise.all(Array.from({ length: COMMITTERS }, committer));
    return { perSecond: made / ((performance.now() - began) / 1000) };
  });
});
