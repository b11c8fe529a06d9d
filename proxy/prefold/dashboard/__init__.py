"""The dashboard: a static page, and the totals that it draws."""

from prefold.dashboard.routes import dashboard_routes

__all__ = ["dashboard_routes"]
