"""What a formula can calculate from columns."""
