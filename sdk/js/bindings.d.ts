// jco generates these modules at each build, from the WIT. The SDK gives them their types.
declare module "bghost:*";
declare module "wasi:*";
