# A project outside shoal, which scripts/check_install.py builds against an installed copy.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

find_package(shoal 0.1 REQUIRED)

add_executable(account account.cpp)
target_link_libraries(account PRIVATE shoal::privacy)

if(TARGET shoal::shoal)
  add_executable(train train.cpp)
  target_link_libraries(train PRIVATE shoal::shoal)
endif()
