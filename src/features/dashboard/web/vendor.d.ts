// The types of vendor.js, from the packages that it is made of.
export * from '../../../../tests/browser/vendor/entry.js';
