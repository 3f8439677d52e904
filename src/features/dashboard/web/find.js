// All that is on record under a name, whatever kind of name it is.
import { codeOf, ifAbsent, read } from './api.js';
import { readDelivery } from './evidence.js';

/** @import {AuditEntry, Delivery, Escrow, Params, Values} from './types.js' */
/**
 * @typedef {object} Found
 * @property {Escrow[]} escrows
 * @property {AuditEntry[]} attempts Those that an escrow's own trail may not show.
 * @property {Delivery | null} [delivery] One that has no escrow.
 * @property {Values} [more] The filter that lists further escrows.
 * @property {Params} [unreadable] The trail of an escrow that is stored but cannot be read.
 * @property {boolean} [isPartial] Older attempts were not searched.
 */

const MAX_ESCROWS = 20;
const MAX_ATTEMPTS = 100;
/** Each searches 100,000 entries. */
const MAX_PAGES = 10;

/** @param {Params} filter @param {AbortSignal} signal */
async function search(filter, signal) {
  /** @type {AuditEntry[]} */
  const attempts = [];
  /** @type {string | null} */
  let cursor = '';
  for (let pages = 0; cursor !== null && pages < MAX_PAGES && attempts.length < MAX_ATTEMPTS; pages++) {
    /** @type {{entries: AuditEntry[], nextCursor: string | null}} */
    const page = await read('admin/audit', { ...filter, limit: MAX_ATTEMPTS, cursor }, { signal });
    attempts.push(...page.entries);
    cursor = page.nextCursor;
  }
  return { attempts, isPartial: cursor !== null };
}

/** @param {string} id */
const escrowWith = async (id) => (await read('escrow/{id}', { id }).catch(ifAbsent))?.escrow;

/** @param {string} id @param {AbortSignal} signal @returns {Promise<Found | undefined>} */
async function byId(id, signal) {
  let escrow;
  try {
    escrow = (await escrowWith(id)) ?? (await read('escrow/delivery/{id}', { id }).catch(ifAbsent));
  } catch (error) {
    if (codeOf(error) !== 'invalid_record') throw error;
    const { attempts } = await search({ deliveryId: id }, signal);
    return { escrows: [], attempts, unreadable: { escrowId: id } };
  }
  // A funding that was refused before the backend made the escrow is filed under another id.
  const early = await search({ deliveryId: escrow?.delivery ?? id }, signal);
  if (escrow) return { escrows: [escrow], attempts: early.attempts.filter((it) => it.escrowId !== escrow._id) };
  const [delivery, own] = await Promise.all([readDelivery(id), search({ escrowId: id }, signal)]);
  const attempts = [...early.attempts, ...own.attempts];
  return delivery || attempts.length ? { escrows: [], attempts, delivery } : undefined;
}

/** @param {string} name @param {AbortSignal} signal @returns {Promise<Found>} */
export async function find(name, signal) {
  /** @type {Found} */
  const found = { escrows: [], attempts: [] };
  if (!/^[!-~]{1,256}$/.test(name)) return found;
  const identified = /^[0-9a-f]{24}$/i.test(name) ? await byId(name, signal) : undefined;
  if (identified) return identified;

  for (const filter of ['contractId', 'transactionHash']) {
    const list = await read('escrows', { [filter]: name, limit: MAX_ESCROWS }, { signal });
    found.escrows.push(...list.escrows.filter((it) => !found.escrows.some(({ _id }) => _id === it._id)));
    if (list.nextCursor) found.more = { [filter]: name };
    if (list.unreadable) found.unreadable = { [filter]: name };
  }
  // No escrow lists a refused attempt, so a hash is always sought in the trail as well.
  const isContract = found.escrows.some((it) => it.contractId === name);
  for (const filter of isContract ? [] : ['transactionHash', 'contractId', 'requestId']) {
    const { attempts, isPartial } = await search({ [filter]: name }, signal);
    Object.assign(found, { attempts, isPartial: found.isPartial || isPartial });
    if (attempts.length || found.escrows.length) break;
  }
  const named = new Set(found.attempts.flatMap((it) => it.escrowId ?? []));
  for (const { _id } of found.escrows) named.delete(_id);
  // One that cannot be read is still named by its attempts.
  const others = await Promise.all([...named].slice(0, MAX_ESCROWS).map((id) => escrowWith(id).catch(() => undefined)));
  found.escrows.push(...others.flatMap((it) => it ?? []));
  return found;
}
