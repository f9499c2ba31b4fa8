// The address after the # says what is on show, as in `#/task?id=…&tab=log`.

export function route() {
  const [path, search] = location.hash.split("?");
  return { ...Object.fromEntries(new URLSearchParams(search)), view: path.slice(2) || "work" };
}

export function href(view, params = {}) {
  const search = new URLSearchParams(Object.entries(params).filter(([, value]) => value));
  return `#/${view}${search.size ? `?${search}` : ""}`;
}

export function go(view, params) {
  location.hash = href(view, params);
}
