export const load = () => null;
export const view = () => null;
