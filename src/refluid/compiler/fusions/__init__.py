"""Rewrites that replace several nodes by one."""
