"""The pages, forms and API routes of the inbox, preferences and webhooks. They write only through `actions`."""
