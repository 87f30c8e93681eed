"""Search, question answering and the state of conversations with the bot."""
