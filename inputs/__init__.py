"""The user's files: settings, videos, prompts, labels and concept lists."""


class InputError(Exception):
    """A user's file cannot be used. The message says which, where and what to do."""


class SettingsError(InputError):
    """The settings or the command line are wrong, so no work can start."""
