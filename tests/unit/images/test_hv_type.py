import testtools

from tests import hv_type_cases


class OnSqlite(hv_type_cases.HvTypeCases, testtools.TestCase):
    unreachable_url = "sqlite:////no/such/directory/cell.db"

    def database_url(self, name):
        return f"sqlite:///{self.directory}/{name}.db"
