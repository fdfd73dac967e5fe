// Tells the server this browser's time zone. A page that was drawn without knowing it is fetched again, once.
{
  const cookie = `browser_time_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
  const isStored = () => document.cookie.split("; ").includes(cookie);
  const isNew = !isStored();
  document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
  if (isNew && isStored() && "mayReload" in document.currentScript.dataset) location.reload();
}
