// The benchmark's escrows: seeding them, and checking that every 200 is stored.
import { randomBytes } from 'node:crypto';
import { createRequire } from 'node:module';

const require = createRequire(new URL('../baseline/', import.meta.url));
const { MongoClient, ObjectId } = require('mongoose').mongo;
const Redis = require('ioredis');

const CHUNK = 5000;

const numbered = (prefix) => (/** @type {number} */ n) => new ObjectId(prefix + n.toString(16).padStart(20, '0'));
export const escrowId = numbered('e5c0');
export const deliveryId = numbered('de11');
export const newHash = () => randomBytes(32).toString('hex');
export { MongoClient, ObjectId };

/** @template T @param {string} uri @param {(db: any, client: any) => Promise<T>} work */
export async function withDatabase(uri, work) {
  const client = await MongoClient.connect(uri);
  try {
    return await work(client.db(), client);
  } finally {
    await client.close();
  }
}

/** The baseline leaves its locks behind when it is stopped. */
export async function emptyRedis() {
  const redis = new Redis(process.env.REDIS_URL);
  await redis.flushall();
  await redis.quit();
}

/** Picks the numbers of escrows that are in flight, by their locks. */
export function lockedNumbers() {
  const redis = new Redis(process.env.REDIS_URL);
  return { random: () => redis.randomkey().then((key) => key && parseInt(key.slice(-20), 16)), close: () => redis.quit() };
}

/** So that no run pays for writing what came before it to disk. @param {string} uri */
export const checkpoint = (uri) => withDatabase(uri, (_, client) => client.db('admin').command({ fsync: 1 }));

/** Empties the database, then stores locked escrows as the newest backend does, under its indexes.
 * @param {string} uri @param {number} count @param {(n: number) => object} [changes] @param {(n: number) => object} [deliveryChanges] */
export const seed = (uri, count, changes = () => ({}), deliveryChanges = () => ({})) => withDatabase(uri, async (db) => {
  await db.dropDatabase();
  const now = new Date();
  const times = { createdAt: now, updatedAt: now, __v: 0 };
  const expiresAt = new Date(now.getTime() + 86_400_000);
  for (let start = 0; start < count; start += CHUNK) {
    const numbers = Array.from({ length: Math.min(CHUNK, count - start) }, (_, i) => start + i);
    await Promise.all([
      db.collection('escrows').insertMany(numbers.map((n) => ({
        _id: escrowId(n), delivery: deliveryId(n), contractId: `C${n}`, amount: 1000, assetCode: 'XLM',
        status: 'locked', lockedAt: now, expiresAt, ...times,
        transactions: [{ hash: newHash(), type: 'fund', ledger: 1, recordedAt: now }], ...changes(n),
      }))),
      db.collection('deliveries').insertMany(numbers.map((n) => ({
        _id: deliveryId(n), status: 'in_progress', userId: `user-${n}`, driverId: `driver-${n}`, ...times,
        escrowAmount: 1000, escrowAsset: { code: 'XLM', _id: new ObjectId() }, proofOfDelivery: { storageKey: 'key' },
        isDeleted: false, deletedAt: null, ...deliveryChanges(n),
      }))),
    ]);
  }
  await db.collection('escrows').createIndexes([
    { key: { delivery: 1 }, unique: true },
    { key: { contractId: 1 } },
    { key: { status: 1 } },
    { key: { expiresAt: 1 } },
    { key: { 'transactions.hash': 1 }, unique: true, sparse: true },
  ]);
  await db.collection('deliveries').createIndexes([{ key: { status: 1, createdAt: -1 } }, { key: { driver: 1, createdAt: -1 } }]);
  await checkpoint(uri);
});

/** @param {string} uri @param {string[]} ids @param {boolean} isAudited */
export const checkStored = (uri, ids, isAudited) => withDatabase(uri, async (db) => {
  // Builds name it differently.
  const auditIndex = isAudited && (await db.collection('escrow_audit').indexes()).find((index) => index.key.escrowId).name;
  for (let start = 0; start < ids.length; start += CHUNK) {
    const chunk = ids.slice(start, start + CHUNK);
    const escrows = { $in: chunk.map((id) => new ObjectId(id)) };
    const deliveries = { $in: chunk.map((id) => deliveryId(parseInt(id.slice(4), 16))) };
    const byId = { hint: '_id_' };
    const counts = await Promise.all([
      db.collection('escrows').countDocuments({ _id: escrows, status: 'released', transactions: { $size: 2 } }, byId),
      db.collection('deliveries').countDocuments({ _id: deliveries, status: 'completed' }, byId),
      isAudited
        ? db.collection('escrow_audit').countDocuments({ escrowId: escrows, outcome: 'success' }, { hint: auditIndex })
        : chunk.length,
    ]);
    if (counts.some((count) => count !== chunk.length)) {
      throw new Error(`${chunk.length} releases were answered 200; escrows, deliveries and audit entries stored: ${counts}`);
    }
  }
});

/** @param {string} uri @returns {Promise<number>} */
export const collectionScans = (uri) => withDatabase(uri, async (db) => {
  const scansOf = async (name) => {
    const stats = await db.collection(name).aggregate([{ $collStats: { queryExecStats: {} } }]).next();
    return stats.queryExecStats.collectionScans.total;
  };
  const counts = await Promise.all(['escrows', 'deliveries', 'disputes', 'escrow_audit'].map(scansOf));
  return counts.reduce((sum, count) => sum + count);
});
