// MongoDB itself, for what only the backend or the passing of time would write.
import { after } from 'node:test';
import { MongoClient } from 'mongodb';

/** @param {string} [uri] */
export function database(uri = '') {
  const client = new MongoClient(uri, { directConnection: true });
  after(() => client.close());
  return client.db();
}
