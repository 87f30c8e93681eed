"""The versioned ledger of decisions, tasks, owners and facts, and its maintenance."""
