"""The web page and the HTML report: JSON in, one self-contained document out."""

from calibwatch.pages.render import fleet_page, model_page, notebook_view, report_page

__all__ = ["fleet_page", "model_page", "notebook_view", "report_page"]
