cmake_minimum_required(VERSION 3.16)
project(consumer C)

find_package(dotrt 0.1 REQUIRED COMPONENTS static)

add_executable(shared_replay ../../../samples/replay.c)
target_link_libraries(shared_replay dotrt::dotrt)

add_executable(static_replay ../../../samples/replay.c)
target_link_libraries(static_replay dotrt::static)
