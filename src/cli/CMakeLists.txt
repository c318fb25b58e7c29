# The shoal command.
