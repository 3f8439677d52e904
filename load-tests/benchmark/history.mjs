// @ts-check
// A year of escrows with their audit trail, as a deployment that has run for a while holds them.
import { OURS, withServer } from './contenders.mjs';
import { ObjectId, checkpoint, escrowId, newHash, seed, withDatabase } from './data.mjs';
import { MONGODB_URI } from './runs.mjs';

const START = Date.UTC(2025, 0);
const YEAR = Date.UTC(2026, 0) - START;
const HOUR = 3_600_000;
const CHUNK = 5000;
/** One escrow in so many is still held. */
export const HELD_EVERY = 47;
const ESCROWS_PER_DRIVER = 100;

/** @param {number} n */
const isHeld = (n) => n % HELD_EVERY === 0;

/** @param {number} n @param {string} action @param {Date} at */
function auditEntry(n, action, at) {
  const id = new ObjectId();
  const caller = { userId: 'operator', role: 'admin' };
  const request = { caller, requestId: `request-${n}`, verified: false, lockWaitMs: 0 };
  const money = { contractId: `C${n}`, transactionHash: newHash(), amount: '1000', asset: 'XLM' };
  return { _id: id, id, at, action, outcome: 'success', escrowId: escrowId(n), ...request, ...money };
}

/** Stores the year under the service's indexes. Each driver has as many escrows at any size.
 * @param {number} count */
export async function seedHistory(count) {
  const fundedAt = (/** @type {number} */ n) => new Date(START + (n / count) * YEAR);
  const releasedAt = (/** @type {number} */ n) => new Date(fundedAt(n).getTime() + HOUR);

  /** @param {number} n */
  function escrow(n) {
    const lockedAt = fundedAt(n);
    const funding = { hash: newHash(), type: 'fund', recordedAt: lockedAt };
    const held = { createdAt: lockedAt, updatedAt: lockedAt, lockedAt, transactions: [funding] };
    if (isHeld(n)) return held;

    const at = releasedAt(n);
    const transactions = [funding, { hash: newHash(), type: 'release', recordedAt: at }];
    return { ...held, status: 'released', releasedAt: at, updatedAt: at, transactions };
  }
  /** @param {number} n */
  const delivery = (n) => ({
    status: isHeld(n) ? 'in_progress' : 'completed',
    driverId: `driver-${n % Math.ceil(count / ESCROWS_PER_DRIVER)}`,
    trackingNumber: `TRK-${n}`,
    updatedAt: fundedAt(n),
  });
  await seed(MONGODB_URI, count, escrow, delivery);

  await withDatabase(MONGODB_URI, async (db) => {
    for (let start = 0; start < count; start += CHUNK) {
      const entries = [];
      for (let n = start; n < Math.min(count, start + CHUNK); n++) {
        entries.push(auditEntry(n, 'fund', fundedAt(n)));
        if (!isHeld(n)) entries.push(auditEntry(n, 'release', releasedAt(n)));
      }
      await db.collection('escrow_audit').insertMany(entries);
    }
  });

  // The first start creates the indexes.
  await withServer(OURS, { MONGODB_URI }, async () => {});
  await checkpoint(MONGODB_URI);
}
