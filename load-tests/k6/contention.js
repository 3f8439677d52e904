// ESCROWS escrows at a time, each fought over by RIVALS simultaneous releases.
import { check } from 'k6';
import { DURATION, THRESHOLDS, fund, release, wasReleasedOnce } from './api.js';

const RIVALS = Number(__ENV.RIVALS ?? 30);

export const options = {
  scenarios: { contention: { executor: 'constant-vus', vus: Number(__ENV.ESCROWS ?? 4), duration: DURATION } },
  batch: RIVALS,
  batchPerHost: RIVALS,
  thresholds: THRESHOLDS,
};

export default function () {
  const { _id, contractId } = fund();
  const names = [_id, _id.toUpperCase(), contractId];
  const replies = release(Array.from({ length: RIVALS }, (_, i) => names[i % names.length]));
  check(null, {
    'one wins': () => wasReleasedOnce(_id, replies),
    'the rest are told so': () => replies.filter((reply) => reply.json('code') === 'already_released').length === RIVALS - 1,
  });
}
