#include "policies/routing/routes.h"

#include <gtest/gtest.h>

#include <string>

namespace policies::routing {
namespace {

// The example of the paper's Figure 2, without its comments' words.
constexpr std::string_view kFigure = R"(# Rules
DISK:("/etc/secrets", priv_fs)
NETWORK:("unix:/tmp/socket", priv_unix),
        ("tcp:192.100.0.4:1337", priv_tcp)
UI: (*,priv_ui)

# Methods
priv_fs = {
  .open = priv_open,
  .close = priv_close,
  .read = priv_read,
  .write = priv_write,
  .lseek = priv_lseek
}
)";

std::string complaint_about(std::string_view text) {
  try {
    parse_routes(text);
    return "none";
  } catch (const BadRoutes& error) {
    return error.what();
  }
}

bool disk_rule_matches(const std::string& pattern, const std::string& path) {
  return parse_routes("DISK: (\"" + pattern + "\", priv_fs)").matches(Resource::kDisk, path);
}

TEST(Routes, ThePapersExampleIsRead) {
  const Routes routes = parse_routes(kFigure);
  EXPECT_TRUE(routes.matches(Resource::kDisk, "/etc/secrets"));
  EXPECT_FALSE(routes.matches(Resource::kDisk, "/etc/secrets2"));
  EXPECT_TRUE(routes.matches(Resource::kNetwork, "unix:/tmp/socket"));
  EXPECT_TRUE(routes.matches(Resource::kNetwork, "tcp:192.100.0.4:1337"));
  EXPECT_FALSE(routes.matches(Resource::kNetwork, "tcp:192.100.0.4:133"));
  EXPECT_TRUE(routes.matches(Resource::kUi, "stderr"));
  const Methods methods = routes.sections.at(0).routes.at(0).methods;
  EXPECT_TRUE(methods.has(Method::kWrite));
  EXPECT_FALSE(methods.has(Method::kUnlink));
}

TEST(Routes, AnyEditorsFileIsRead) {
  for (const char* end : {"\r\n", "\r", "\n"}) {
    const std::string text =
        std::string("\xef\xbb\xbf# note") + end + "\tDISK : ( \"/a#b\" , priv_fs ) ,";
    EXPECT_TRUE(parse_routes(text).matches(Resource::kDisk, "/a#b"));
    EXPECT_EQ(complaint_about(text + end + "UI").substr(0, 4), "3:3:");
  }
}

TEST(Routes, PatternsAreTheShells) {
  EXPECT_TRUE(disk_rule_matches("/etc/*_key", "/etc/a_key"));
  EXPECT_FALSE(disk_rule_matches("/etc/*_key", "/etc/a/b_key"));
  EXPECT_TRUE(disk_rule_matches("/home/*/.keys/", "/home/a/.keys/deep/.down"));
  EXPECT_TRUE(disk_rule_matches("/vault/**", "/vault/a/b"));
  EXPECT_FALSE(disk_rule_matches("/vault/", "/vault"));
  EXPECT_FALSE(disk_rule_matches("/vault/", "/vaulted/a"));
  EXPECT_TRUE(disk_rule_matches("/etc//x/../a[0-9]", "/etc/a7"));
  const Routes routes =
      parse_routes(R"(NETWORK: ("tcp:[0:0::1]:*", priv_tcp), ("tcp:10.*:80", priv_tcp))");
  EXPECT_TRUE(routes.matches(Resource::kNetwork, "tcp:[::1]:5"));
  EXPECT_TRUE(routes.matches(Resource::kNetwork, "tcp:10.1.2.3:80"));
  EXPECT_FALSE(routes.matches(Resource::kNetwork, "tcp:10.1.2.3:8080"));
}

TEST(Routes, PathsAreMadeNormal) {
  EXPECT_EQ(normal_path("//a/./b/../c/"), "/a/c");
  EXPECT_EQ(normal_path("/../.."), "/");
  EXPECT_EQ(normal_path("/a/.../..b"), "/a/.../..b");
}

TEST(Routes, ErrorsSayWhereAndWhatWasExpected) {
  for (const auto& [text, start] : std::initializer_list<std::pair<const char*, std::string>>{
           {"# nothing\n", "2:1: expected a DISK, NETWORK or UI rule, but found nothing more"},
           {"\n disk: ()", "2:2: expected DISK, NETWORK, UI"},
           {R"(DISK ("/a", priv_fs))", "1:6: expected ':', but found '('"},
           {R"(DISK: ("/é" priv_fs))", "1:13: expected ',', but found 'priv_fs'"},
           {R"(DISK: (“/a”, priv_fs))", "1:8: expected a path in double quotes, but found '“'"},
           {"DISK: (\"/a, priv_fs)\n", "1:21: expected a closing quote"},
           {R"(DISK: ("a", priv_fs))", "1:8: expected a full path"},
           {R"(DISK: ("/**/a", priv_fs))", "1:8: expected ** only as the last name"},
           {R"(DISK: ("/a", priv_f))", "1:14: expected a table of this file"},
           {R"(DISK: ("/a", priv_fs) ("/b", priv_fs))", "1:23: expected ','"},
           {R"(DISK: ("/a", priv_tcp))", "1:14: expected a table with .open"},
           {R"(NETWORK: ("udp:1.2.3.4:5", priv_tcp))", "1:11: expected \"unix:PATH\" or"},
           {R"(NETWORK: ("tcp:localhost:5", priv_tcp))", "1:11: expected an address in numbers"},
           {R"(NETWORK: ("tcp:1.2.3.4:65536", priv_tcp))", "1:11: expected a port"},
           {"UI: (screen, priv_ui)", "1:6: expected *, stdin, stdout or stderr"},
           {"t = { .raed = priv_read }", "1:8: expected one of open, read"},
           {"t = { .read = priv_write }", "1:15: expected priv_read"},
           {"t = {} t = {}", "1:8: expected a table that is not defined yet"},
           {"t = { .read = priv_read", "1:24: expected ',' or '}'"},
           {"ARGUMENTS: ()", "1:1: expected a PROGRAM line first"},
           {"\xff\xfeU", "1:1: expected text in UTF-8"}}) {
    EXPECT_EQ(complaint_about(text).substr(0, start.size()), start) << text;
  }
}

}  // namespace
}  // namespace policies::routing
