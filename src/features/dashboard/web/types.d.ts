// The API's types, from docs/openapi.json by way of the checkout example's build.
import type { components, paths } from '../../../../examples/checkout/src/openapi.js';

export type { Content } from './vendor.js';

type Schemas = components['schemas'];
export type AssetFigures = Schemas['AssetFigures'];
export type AuditEntry = Schemas['AuditEntry'];
export type Caller = Schemas['Caller'];
export type Correction = Schemas['Correction'];
export type Discrepancy = Schemas['Discrepancy'];
export type Escrow = Schemas['Escrow'];
export type Health = Schemas['HealthReply'];
export type Lock = Schemas['HeldLock'];
export type Period = Schemas['Period'];
export type Receiver = Schemas['Receiver'];
export type Removed = Schemas['Removed'];
export type Status = Schemas['Status'];
export type Delivery = Data<'admin/deliveries/{id}'>['delivery'];

/** A path under /api/v1, with its parameters in braces. */
export type Route = keyof paths extends infer P ? (P extends `/api/v1/${infer R}` ? R : never) : never;
type Envelope<D> = { responses: { 200: { content: { 'application/json': { data: D } } } } };
/** The `data` of a route's reply. */
export type Data<R extends Route, Method extends 'get' | 'post' | 'delete' = 'get'> =
  paths[`/api/v1/${R}`][Method] extends Envelope<infer D> ? D : unknown;

/** Path and query parameters. Empty ones are left out. */
export type Params = Record<string, string | number | null | undefined>;
/** A form's fields that have a value. */
export type Values = Record<string, string>;
