"""The web page and the HTML report: JSON in, one self-contained document out."""

from calibwatch.pages.place import Place
from calibwatch.pages.render import POLICY, error_page, fleet_page, model_page, notebook_view, report_page

__all__ = ["POLICY", "Place", "error_page", "fleet_page", "model_page", "notebook_view", "report_page"]
