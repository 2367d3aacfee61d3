// The address holds all that a view shows, so that it can be reloaded, bookmarked and gone back to.

export const param = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** A path with a query, from which the empty values are left out. */
export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => ![null, undefined, false, ""].includes(value));
  return given.length ? `${path}?${new URLSearchParams(given).toString().replaceAll("%2C", ",")}` : path;
}

export const withParams = (changes) =>
  address(location.pathname, { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });

export const setParams = (changes) => history.replaceState(null, "", withParams(changes));

export const runPath = (run, tab) => `/runs/${encodeURIComponent(run)}${tab ? `/${tab}` : ""}`;
