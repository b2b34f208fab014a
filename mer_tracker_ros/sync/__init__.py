"""From messages in order of arrival to measurements on one clock."""
